/* Asking the node's lldpd for its neighbours, every two seconds, on a thread of its own.
 *
 * lldpd's control protocol is its structs as they lie in memory, so only the client of the same build can
 * read it. That rules out a library in nicdra's image. This runs the node's own lldpcli, and reads its JSON.
 */
#pragma once

#include <net/if.h>
#include <stdint.h>

#include "base/error.h"
#include "plugin/lldp/lldp_neighbour.h"

struct lldpd;

struct lldpd_sighting {
	char link[IFNAMSIZ];
	struct lldp_neighbour neighbour;
};

struct lldpd_answer {
	uint64_t run; /* changes when lldpd starts again; 0 if none runs, or it could not be asked */
	struct lldpd_sighting *sightings;
	size_t count;
};

void lldpd_answer_clear(struct lldpd_answer *answer);

/* root is the node's root folder as this process reaches it, and must outlive the result. wake is an eventfd,
 * written to for each answer. While no lldpd answers, that is said once. */
int lldpd_start(const char *root, int wake, struct lldpd **ret, struct error *err);
void lldpd_stop(struct lldpd *lldpd); /* Accepts NULL. */

/* The links to ask about, with commas between them, or NULL for none. */
void lldpd_set_links(struct lldpd *lldpd, const char *links);

/* Takes the latest answer, if one has come since the last call. */
bool lldpd_take(struct lldpd *lldpd, struct lldpd_answer *ret);

/* Adds the neighbours in the output of `lldpcli -f json0 show neighbors`. */
int lldpd_answer_read(const char *text, size_t size, struct lldpd_answer *answer, struct error *err);
