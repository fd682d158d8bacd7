/* Which addresses others have reserved in the cluster, so that a prepare's first try finds a free one however
 * full the pool is. It only advises: the API server decides who has an address.
 *
 * A count is one streamed request. Where it finds a shared pool crowded, the stream stays open and keeps it
 * current. Elsewhere it ages, until a prepare runs into an address that it lacks and has it made again. Its
 * thread starts at the first count. Any thread may make these calls. */
#pragma once

#include "plugin/apiserver/ip_address.h"
#include "plugin/claims/context.h"

struct address_census;

struct address_census *address_census_new(struct claims *claims);
void address_census_stop(struct address_census *census); /* Ends the thread, and every wait. */
void address_census_free(struct address_census *census);

/* This node's own reservations count as free: their markers tell of them. */
enum census_entry { CENSUS_FREE, CENSUS_TAKEN, CENSUS_LEFT_BEHIND /* by a deleted node */ };

enum census_entry address_census_look_up(struct address_census *census, const struct ip *ip);

/* Marks this moment for address_census_await(). */
unsigned address_census_mark(struct address_census *census);

enum census_need {
	CENSUS_ANY,     /* however old */
	CENSUS_CURRENT, /* kept current, or begun since the mark */
	CENSUS_PROOF,   /* begun since the mark, since a watch may lag; in a large cluster, as the above */
};

/* Returns once there is such a count. Callers that wait together share one. */
int address_census_await(struct address_census *census, enum census_need need, unsigned mark, msec_t deadline,
			 struct error *err);

/* Whether a list of other nodes' reservations would take several pages, and show none that a deleted node has
 * left since the last such call. It may count first. */
bool address_census_spares_list(struct address_census *census, msec_t deadline);
