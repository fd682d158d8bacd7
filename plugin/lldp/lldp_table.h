/* The neighbours of one link, and which of them counts as its switch.
 *
 * LLDP proves nothing about who speaks, and a NIC may hand its PF what a pod sent through a VF. So while pods
 * share the port, a frame can add a neighbour or keep one alive, but never change, shorten or end one. */
#pragma once

#include <stdint.h>

#include "base/clock.h"
#include "plugin/lldp/lldp_neighbour.h"

#define LLDP_TABLE_MAX 8

struct lldp_entry {
	struct lldp_neighbour neighbour;
	msec_t expiry;
	uint64_t reporter; /* the run of lldpd that told of it last, or 0 */
	bool reported;     /* since the last lldp_table_end_report() */
};

/* Zero is the empty table. The oldest entry comes first. */
struct lldp_table {
	struct lldp_entry entries[LLDP_TABLE_MAX];
	size_t count;
};

struct lldp_hearing {
	msec_t now;
	const char *expected; /* a pattern for the switch's name, or NULL */
	bool doubted;         /* A pod could be the sender. */
	uint64_t reporter;    /* 0 for a frame that nicdra heard itself */
};

void lldp_table_hear(struct lldp_table *table, const struct lldp_neighbour *neighbour,
		     const struct lldp_hearing *how);
bool lldp_table_knows(const struct lldp_table *table, const struct lldp_neighbour *neighbour);

/* After all of lldpd's answer has been heard: drops those that the same run of it no longer has. */
void lldp_table_end_report(struct lldp_table *table, const struct lldp_hearing *how);

/* Gives each entry its whole time to live again, for when frames could not be heard. */
void lldp_table_renew(struct lldp_table *table, msec_t now);
void lldp_table_expire(struct lldp_table *table, msec_t now);
msec_t lldp_table_next_expiry(const struct lldp_table *table);

/* The oldest neighbour that is as expected, or else the oldest; NULL if there is none. */
const struct lldp_neighbour *lldp_table_switch(const struct lldp_table *table, const char *expected);
