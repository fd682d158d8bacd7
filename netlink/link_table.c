#include "netlink/link_table.h"

#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#include "base/file.h"
#include "base/string_set.h"
#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link_signs.h"

#define KEY_BITS 8192

/* The members of struct link that the table keeps. */
struct link_summary {
	int index;
	char name[IFNAMSIZ], kind[16];
	unsigned short type;
	bool up, carrier;
	int mtu, max_mtu, master, lower;
};

/* A link may have a million routes. The table remembers one sign of each kind, its witness, and asks the
 * kernel for another only when that one may be gone. */
struct row {
	struct link_summary link; /* only the index, while the row merely counts the links on top of it */
	uint8_t signs;            /* SIGN_BIT() of each kind that has a witness */
	uint8_t doubted;          /* those of signs whose witness may be gone */
	bool multipath;           /* It has had a route that other links have too. */
	int uppers;
	char **alt_names; /* ending in NULL; or NULL */
	struct {
		uint32_t key, source;
	} witnesses[SIGN_KIND_COUNT];
	UT_hash_handle by_index, by_name;
};

struct link_table {
	struct netlink *route;
	struct row *indexes, *names;
	uint8_t keys[KEY_BITS / 8]; /* A clear bit rules out, with no search, that a key is a witness's. */
	struct string_set unread;   /* the names for which link_table_use() last failed to read */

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

static void row_free(struct row *row)
{
	names_free(row->alt_names);
	free(row);
}

static void set_alt_names(struct row *row, struct nlmsghdr *message)
{
	const struct nlattr *list = nlmsg_find_attr(message, sizeof(struct ifinfomsg), IFLA_PROP_LIST), *name;
	size_t count = 0;
	int left;

	names_free(TAKE(row->alt_names));
	if (!list)
		return;
	nla_for_each_nested(name, list, left) {
		if (nla_type(name) == IFLA_ALT_IFNAME)
			*APPEND(row->alt_names, count) = xstrndup(nla_data(name), nla_len(name));
	}
	*APPEND(row->alt_names, count) = NULL;
}

static void touch(const struct link_table *table, const struct row *row)
{
	if (table->touched && *row->link.name)
		table->touched(table->context, row->link.name);
}

static void drop_name(struct link_table *table, struct row *row)
{
	string_set_remove(&table->unread, row->link.name);
	if (*row->link.name && table->names)
		HASH_DELETE(by_name, table->names, row);
	*row->link.name = '\0';
}

static void drop_if_empty(struct link_table *table, struct row *row)
{
	if (*row->link.name || row->uppers || !table->indexes)
		return;
	HASH_DELETE(by_index, table->indexes, row);
	row_free(row);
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

static void doubt(const struct link_table *table, struct row *row, unsigned signs)
{
	if (!(row->signs & signs & ~row->doubted))
		return;
	row->doubted |= row->signs & signs;
	touch(table, row);
}

/* IPv4 routes and nexthop objects go without a word when their link goes down, or away. */
static void doubt_link(const struct link_table *table, struct row *row, bool usable)
{
	doubt(table, row, SIGNS_ALL);
	for (struct row *other = row->multipath && !usable ? table->indexes : NULL; other;
	     other = other->by_index.next) {
		if (other->multipath)
			doubt(table, other, SIGN_BIT(SIGN_DEFAULT_ROUTE) | SIGN_BIT(SIGN_ROUTE));
	}
}

static void set_link(struct link_table *table, const struct link *link, struct nlmsghdr *message)
{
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
	row->link = (struct link_summary){ .index = link->index,
					   .type = link->type,
					   .up = link->up,
					   .carrier = link->carrier,
					   .mtu = link->mtu,
					   .max_mtu = link->max_mtu,
					   .master = link->master,
					   .lower = link->lower };
	text_copy(row->link.name, sizeof(row->link.name), link->name);
	text_copy(row->link.kind, sizeof(row->link.kind), link->kind);
	set_alt_names(row, message);
	doubt_link(table, row, link->up);
	HASH_ADD(by_name, table->names, link.name, strlen(row->link.name), row);
	touch(table, row);
}

static void remove_link(struct link_table *table, int index)
{
	struct row *row = row_at(table, index);

	if (!row)
		return;
	touch(table, row);
	doubt_link(table, row, false);
	count_upper(table, row->link.lower, -1);
	drop_name(table, row);
	row->link.lower = 0;
	row->signs = row->doubted = 0;
	drop_if_empty(table, row);
}

static void add_sign(const struct link_sign *sign, void *context)
{
	struct link_table *table = context;
	struct row *row = row_at(table, sign->index);
	unsigned bit = SIGN_BIT(sign->kind);

	if (!row)
		return;
	row->multipath |= sign->multipath;
	if (row->signs & ~row->doubted & bit)
		return;
	if (!(row->signs & bit))
		touch(table, row);
	row->signs |= bit;
	row->doubted &= ~bit;
	row->witnesses[sign->kind].key = sign->key;
	row->witnesses[sign->kind].source = sign->source;
	table->keys[sign->key % KEY_BITS / 8] |= 1 << sign->key % 8;
}

/* Neither event says which links a replaced route or nexthop object had. */
static void doubt_key(const struct link_table *table, uint32_t key)
{
	if (!key || !(table->keys[key % KEY_BITS / 8] & 1 << key % 8))
		return;
	for (struct row *row = table->indexes; row; row = row->by_index.next) {
		for (int kind = 0; kind < SIGN_KIND_COUNT; kind++) {
			/* A nexthop object takes its routes along, in silence. */
			if (row->witnesses[kind].key == key && row->signs & SIGN_BIT(kind))
				doubt(table, row,
				      SIGN_BIT(kind) |
					      (kind == SIGN_NEXTHOP ? SIGN_BIT(SIGN_DEFAULT_ROUTE) : 0));
		}
	}
}

/* With an IPv4 address go, in silence, the routes that have it as their source, on any link; and with a
 * link's last one, all its IPv4 routes. */
static void remove_address(const struct link_table *table, struct nlmsghdr *event)
{
	const struct ifaddrmsg *header = nlmsg_data(event);

	if (!nlmsg_valid_hdr(event, sizeof(*header)))
		return;

	struct row *own = row_at(table, (int)header->ifa_index);
	uint32_t address = attribute_number(nlmsg_find_attr(event, sizeof(*header), IFA_LOCAL), 0);

	if (own && header->ifa_family == AF_INET)
		doubt_link(table, own, false);
	else if (own)
		doubt(table, own, SIGN_BIT(SIGN_GLOBAL_ADDRESS));
	for (struct row *row = address ? table->indexes : NULL; row; row = row->by_index.next) {
		for (int kind = 0; kind < SIGN_KIND_COUNT; kind++) {
			if (row->witnesses[kind].source == address)
				doubt(table, row, SIGN_BIT(kind));
		}
	}
}

static int load_link(struct nlmsghdr *reply, void *table)
{
	struct link link;

	if (link_parse(reply, &link))
		set_link(table, &link, reply);
	return 0;
}

int link_table_load(struct netlink *route, struct link_table **ret, struct error *err)
{
	AUTO(drop_link_table) struct link_table *table = xcalloc(1, sizeof(*table));

	table->route = route;

	int rc = netlink_read(route, link_get_message(NLM_F_DUMP, 0), load_link, NULL, table, err);
	if (rc < 0)
		return error_wrap(err, rc, "list the host's links");
	rc = link_signs_dump(route, 0, SIGNS_ALL, add_sign, table, err);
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

	string_set_clear(&table->unread);
	HASH_CLEAR(by_name, table->names);
	HASH_CLEAR(by_index, table->indexes);
	while (row) {
		struct row *next = row->by_index.next;

		row_free(row);
		row = next;
	}
	free(table);
}

void link_table_update(struct link_table *table, struct nlmsghdr *event, link_touched_fn *touched,
		       void *context)
{
	int type = event->nlmsg_type;
	struct link link;

	table->touched = touched;
	table->context = context;
	if (type == RTM_NEWLINK && link_parse(event, &link))
		set_link(table, &link, event);
	else if (type == RTM_DELLINK && link_parse(event, &link))
		remove_link(table, link.index);
	else if (type == RTM_DELADDR)
		remove_address(table, event);
	else if (type != RTM_NEWROUTE || event->nlmsg_flags & NLM_F_REPLACE)
		doubt_key(table, link_sign_key(event));
	link_signs_parse(event, add_sign, table);
	table->touched = NULL;
}

struct lesson {
	struct link_table *table;
	const char *name;
};

static int take_lesson(struct nlmsghdr *reply, void *context)
{
	const struct lesson *lesson = context;
	struct link link;

	if (!link_parse(reply, &link))
		return -EBADMSG;
	/* The kernel answers to alternative names too. */
	if (text_equal(link.name, lesson->name))
		set_link(lesson->table, &link, reply);
	return 0;
}

/* Succeeds if the link turns out not to exist. */
static int learn_link(struct link_table *table, const char *name)
{
	struct lesson lesson = { table, name };
	struct error ignored;

	if (!*name || strlen(name) >= IFNAMSIZ)
		return 0;

	struct nl_msg *request = link_get_message(0, 0);

	nla_put_string(request, IFLA_IFNAME, name);

	int rc = netlink_read(table->route, request, take_lesson, NULL, &lesson, &ignored);

	return rc == -ENODEV ? 0 : rc;
}

void link_table_expect(struct link_table *table, const char *name, link_touched_fn *touched, void *context)
{
	if (row_named(table, name))
		return;
	table->touched = touched;
	table->context = context;
	learn_link(table, name); /* If this fails, link_table_use() asks again. */
	table->touched = NULL;
}

bool link_table_get(const struct link_table *table, const char *name, struct link *ret)
{
	const struct row *row = row_named(table, name);

	if (!row)
		return false;
	*ret = (struct link){ .index = row->link.index,
			      .type = row->link.type,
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

const char *const *link_table_alt_names(const struct link_table *table, const char *name)
{
	static const char *const none[] = { NULL };
	const struct row *row = row_named(table, name);

	return row && row->alt_names ? (const char *const *)row->alt_names : none;
}

const char *link_table_resolve(const struct link_table *table, const char *name)
{
	for (const struct row *row = row_named(table, name) ? NULL : table->names; row;
	     row = row->by_name.next) {
		for (char **other = row->alt_names; other && *other; other++) {
			if (text_equal(*other, name))
				return row->link.name;
		}
	}
	return name;
}

static int keep_alt_names(struct nlmsghdr *reply, void *row)
{
	struct link link;

	if (link_parse(reply, &link))
		set_alt_names(row, reply);
	return 0;
}

int link_table_reread_alt_names(struct link_table *table, const char *name, struct error *err)
{
	struct row *row = row_named(table, name);

	if (!row || row->link.up)
		return 0;

	int rc = netlink_read(table->route, link_get_message(0, row->link.index), keep_alt_names, NULL, row,
			      err);

	return rc == -ENODEV ? 0 : rc;
}

bool link_table_find_upper(const struct link_table *table, int index, link_kind_fn *wanted,
			   const void *context, struct link *ret)
{
	const struct row *lower = row_at(table, index), *first = NULL;

	for (const struct row *row = lower && lower->uppers ? table->names : NULL; row;
	     row = row->by_name.next) {
		if (row->link.lower == index && (!wanted || wanted(row->link.kind, context)) &&
		    (!first || strcmp(row->link.name, first->link.name) < 0))
			first = row;
	}
	return first && link_table_get(table, first->link.name, ret);
}

bool link_table_get_at(const struct link_table *table, int index, struct link *ret)
{
	const struct row *row = row_at(table, index);

	return row && link_table_get(table, row->link.name, ret);
}

bool link_table_in_doubt(const struct link_table *table)
{
	return string_set_count(&table->unread) > 0;
}

/* Keeps the signs and the doubt if it fails. */
static int settle_doubt(struct link_table *table, struct row *row)
{
	unsigned doubted = row->doubted;
	struct link link;
	struct error ignored;

	/* The kernel sends its event before it deletes the routes. It answers about a link only after both.
	 */
	int rc = link_get(table->route, row->link.index, &link, &ignored);

	rc = rc ?: link_signs_dump(table->route, row->link.index, doubted, add_sign, table, &ignored);
	if (rc < 0 && rc != -ENODEV)
		return rc;
	row->signs &= ~row->doubted;
	row->doubted = 0;
	return 0;
}

struct link_use link_table_use(struct link_table *table, const char *name)
{
	string_set_remove(&table->unread, name);
	if (!row_named(table, name) && learn_link(table, name) < 0) {
		string_set_add(&table->unread, name);
		return (struct link_use){ .used = true, .reason = "could not be examined" };
	}

	struct row *row = row_named(table, name);

	if (!row)
		return link_use_from(0, NULL, NULL);
	/* Only the first sign is given as the reason, so doubt about the others can wait. */
	if (row->signs && row->doubted & SIGN_BIT(__builtin_ctz(row->signs)) && settle_doubt(table, row) < 0)
		string_set_add(&table->unread, name);

	const struct row *master = row_at(table, row->link.master);
	struct link upper;
	bool covered = link_table_find_upper(table, row->link.index, NULL, NULL, &upper);

	return link_use_from(row->signs, master ? master->link.name : NULL, covered ? upper.name : NULL);
}
