#include "plugin/lldp/lldp_table.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"

/* What a pod may have sent neither comes and goes quickly, nor outlasts the pod for long. */
#define DOUBTED_TTL_MIN 30
#define DOUBTED_TTL_MAX 600

static bool same_id(const struct lldp_neighbour *a, const struct lldp_neighbour *b)
{
	return text_equal(a->chassis_id, b->chassis_id) && text_equal(a->port_id, b->port_id);
}

static bool same(const struct lldp_neighbour *a, const struct lldp_neighbour *b)
{
	return same_id(a, b) && text_equal(a->name, b->name) && text_equal(a->port, b->port);
}

static size_t position(const struct lldp_table *table, const struct lldp_neighbour *neighbour,
		       __typeof__(same) equal)
{
	size_t at = 0;

	while (at < table->count && !equal(&table->entries[at].neighbour, neighbour))
		at++;
	return at;
}

static void drop(struct lldp_table *table, size_t at)
{
	memmove(table->entries + at, table->entries + at + 1,
		(--table->count - at) * sizeof(*table->entries));
}

bool lldp_table_knows(const struct lldp_table *table, const struct lldp_neighbour *neighbour)
{
	return position(table, neighbour, same) < table->count;
}

/* However many others speak, the expected switch gets a place. */
static bool make_room(struct lldp_table *table, const struct lldp_neighbour *neighbour, const char *expected)
{
	if (table->count == LLDP_TABLE_MAX && lldp_neighbour_matches(neighbour, expected) &&
	    !lldp_neighbour_matches(lldp_table_switch(table, expected), expected))
		table->count--;
	return table->count < LLDP_TABLE_MAX;
}

void lldp_table_hear(struct lldp_table *table, const struct lldp_neighbour *neighbour,
		     const struct lldp_hearing *how)
{
	size_t at = position(table, neighbour, how->doubted ? same : same_id);
	bool is_new = at == table->count;
	int ttl = neighbour->ttl;

	/* A frame that is believed has the last word on its ID. */
	for (size_t i = table->count; !how->doubted && i-- > at;) {
		if ((i > at || !ttl) && same_id(&table->entries[i].neighbour, neighbour))
			drop(table, i);
	}
	if (!ttl || (is_new && !make_room(table, neighbour, how->expected)))
		return;

	struct lldp_entry *entry = &table->entries[is_new ? table->count++ : at];
	if (how->doubted)
		ttl = MIN(DOUBTED_TTL_MAX, is_new ? MAX(ttl, DOUBTED_TTL_MIN) : ttl);

	msec_t expiry = how->now + (msec_t)ttl * 1000;
	if (is_new || !how->doubted || expiry > entry->expiry) {
		entry->neighbour = *neighbour;
		entry->neighbour.ttl = ttl;
		entry->expiry = expiry;
	}
	entry->reporter = how->reporter;
	entry->reported = how->reporter != 0;
}

void lldp_table_end_report(struct lldp_table *table, const struct lldp_hearing *how)
{
	for (size_t i = table->count; i-- > 0;) {
		struct lldp_entry *entry = &table->entries[i];

		if (!how->doubted && entry->reporter == how->reporter && !entry->reported)
			drop(table, i);
		else
			entry->reported = false;
	}
}

void lldp_table_renew(struct lldp_table *table, msec_t now)
{
	for (size_t i = 0; i < table->count; i++)
		table->entries[i].expiry = now + (msec_t)table->entries[i].neighbour.ttl * 1000;
}

void lldp_table_expire(struct lldp_table *table, msec_t now)
{
	for (size_t i = table->count; i-- > 0;) {
		if (table->entries[i].expiry <= now)
			drop(table, i);
	}
}

msec_t lldp_table_next_expiry(const struct lldp_table *table)
{
	msec_t next = NEVER;

	for (size_t i = 0; i < table->count; i++)
		next = MIN(next, table->entries[i].expiry);
	return next;
}

const struct lldp_neighbour *lldp_table_switch(const struct lldp_table *table, const char *expected)
{
	for (size_t i = 0; i < table->count; i++) {
		if (lldp_neighbour_matches(&table->entries[i].neighbour, expected))
			return &table->entries[i].neighbour;
	}
	return table->count ? &table->entries[0].neighbour : NULL;
}
