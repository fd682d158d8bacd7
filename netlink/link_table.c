#include "netlink/link_table.h"

#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#include "base/text.h"

struct row {
	struct link_state link; /* only the index, while the row merely counts the links on top of it */
	unsigned signs;         /* enum link_sign */
	bool doubtful;          /* A sign may be gone: another may remain, or the kernel may not have said. */
	bool unread;            /* The read that was to end the doubt failed. */
	int uppers;
	UT_hash_handle by_index, by_name;
};

struct link_table {
	struct netlink *route;
	struct row *indexes, *names;

	/* While an event is taken in. */
	link_touched_fn *touched;
	void *context;
};

static struct row *row_at(const struct link_table *table, int index)
{
	struct row *row = NULL;

	HASH_FIND(by_index, table->indexes, &index, sizeof(index), row);
	return row;
}

static struct row *row_named(const struct link_table *table, const char *name)
{
	struct row *row = NULL;

	HASH_FIND(by_name, table->names, name, strlen(name), row);
	return row;
}

static struct row *row_ensure(struct link_table *table, int index)
{
	struct row *row = row_at(table, index);

	if (!row) {
		row = xcalloc(1, sizeof(*row));
		row->link.index = index;
		HASH_ADD(by_index, table->indexes, link.index, sizeof(index), row);
	}
	return row;
}

static void touch(const struct link_table *table, const struct row *row)
{
	if (table->touched && *row->link.name)
		table->touched(table->context, row->link.name);
}

static void drop_name(struct link_table *table, struct row *row)
{
	if (*row->link.name && table->names)
		HASH_DELETE(by_name, table->names, row);
	*row->link.name = '\0';
}

static void drop_if_empty(struct link_table *table, struct row *row)
{
	if (*row->link.name || row->uppers || !table->indexes)
		return;
	HASH_DELETE(by_index, table->indexes, row);
	free(row);
}

static void count_upper(struct link_table *table, int index, int change)
{
	if (!index)
		return;

	struct row *lower = row_ensure(table, index);

	lower->uppers += change;
	touch(table, lower);
	drop_if_empty(table, lower);
}

static void set_link(const struct link_state *link, void *context)
{
	struct link_table *table = context;
	struct row *row = row_ensure(table, link->index), *namesake = row_named(table, link->name);

	if (row->link.lower != link->lower) {
		count_upper(table, row->link.lower, -1);
		count_upper(table, link->lower, +1);
	}
	if (namesake != row)
		touch(table, row);
	/* Events that were queued during the load tell of the past, when a name may have been another's. */
	if (namesake)
		drop_name(table, namesake);
	drop_name(table, row);
	row->link = *link;
	/* IPv4 routes go without a word when their link goes down. */
	row->doubtful = row->signs != 0;
	HASH_ADD(by_name, table->names, link.name, strlen(row->link.name), row);
	touch(table, row);
}

static void remove_link(struct link_table *table, int index)
{
	struct row *row = row_at(table, index);

	if (!row)
		return;
	touch(table, row);
	count_upper(table, row->link.lower, -1);
	drop_name(table, row);
	row->link.lower = 0;
	row->signs = 0;
	drop_if_empty(table, row);
}

static void add_sign(int index, enum link_sign sign, void *context)
{
	struct row *row = row_at(context, index);

	if (row && !(row->signs & sign)) {
		row->signs |= sign;
		touch(context, row);
	}
}

static void doubt_sign(int index, enum link_sign sign, void *context)
{
	struct row *row = row_at(context, index);

	if (row && row->signs & sign) {
		row->doubtful = true;
		touch(context, row);
	}
}

int link_table_load(struct netlink *route, struct link_table **ret, struct error *err)
{
	AUTO(drop_link_table) struct link_table *table = xcalloc(1, sizeof(*table));

	table->route = route;

	int rc = link_states_dump(route, set_link, table, err)
			 ?: link_signs_dump(route, 0, add_sign, table, err);

	if (rc < 0)
		return rc;
	*ret = TAKE(table);
	return 0;
}

void link_table_free(struct link_table *table)
{
	if (!table)
		return;

	struct row *row = table->indexes;

	HASH_CLEAR(by_name, table->names);
	HASH_CLEAR(by_index, table->indexes);
	while (row) {
		struct row *next = row->by_index.next;

		free(row);
		row = next;
	}
	free(table);
}

void link_table_update(struct link_table *table, struct nlmsghdr *event, link_touched_fn *touched,
		       void *context)
{
	int type = event->nlmsg_type;
	struct link_state link;

	table->touched = touched;
	table->context = context;
	if (type == RTM_NEWLINK && link_state_parse(event, &link))
		set_link(&link, table);
	else if (type == RTM_DELLINK && link_state_parse(event, &link))
		remove_link(table, link.index);
	else
		link_signs_parse(event, type == RTM_NEWADDR || type == RTM_NEWROUTE ? add_sign : doubt_sign,
				 table);
	table->touched = NULL;
}

void link_table_expect(struct link_table *table, const char *name, link_touched_fn *touched, void *context)
{
	struct link_state link;
	struct error ignored;

	/* The kernel answers to alternative names too. */
	if (row_named(table, name) || link_state_get(table->route, name, &link, &ignored) < 0 ||
	    !text_equal(link.name, name))
		return;
	table->touched = touched;
	table->context = context;
	set_link(&link, table);
	table->touched = NULL;
}

bool link_table_get(const struct link_table *table, const char *name, struct link *ret)
{
	const struct row *row = row_named(table, name);

	if (!row)
		return false;
	*ret = (struct link){ .index = row->link.index,
			      .up = row->link.up,
			      .carrier = row->link.carrier,
			      .mtu = row->link.mtu,
			      .max_mtu = row->link.max_mtu,
			      .master = row->link.master,
			      .lower = row->link.lower };
	text_copy(ret->name, sizeof(ret->name), row->link.name);
	text_copy(ret->kind, sizeof(ret->kind), row->link.kind);
	return true;
}

bool link_table_in_doubt(const struct link_table *table)
{
	for (const struct row *row = table->indexes; row; row = row->by_index.next)
		if (row->unread)
			return true;
	return false;
}

const struct link_state *link_table_find(const struct link_table *table, const char *name)
{
	const struct row *row = row_named(table, name);

	return row ? &row->link : NULL;
}

/* The first by name, so that the answer does not depend on the order of events. */
static const char *upper_of(const struct link_table *table, const struct row *lower)
{
	const char *first = NULL;

	for (const struct row *row = lower->uppers ? table->names : NULL; row; row = row->by_name.next) {
		if (row->link.lower == lower->link.index && (!first || strcmp(row->link.name, first) < 0))
			first = row->link.name;
	}
	return first;
}

struct link_use link_table_use(struct link_table *table, const char *name)
{
	struct row *row = row_named(table, name);
	struct error ignored;

	if (!row)
		return link_use_from(0, NULL, NULL);
	if (row->doubtful) {
		unsigned known = row->signs;

		row->signs = 0;
		row->doubtful = link_signs_dump(table->route, row->link.index, add_sign, table, &ignored) < 0;
		row->unread = row->doubtful;
		if (row->doubtful)
			row->signs |= known;
	}

	const struct row *master = row_at(table, row->link.master);

	return link_use_from(row->signs, master ? master->link.name : NULL, upper_of(table, row));
}
