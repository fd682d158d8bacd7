/* One port of a NIC, and the switch at its cable's other end: from lldpd if that has a neighbour on the link,
 * and otherwise from the frames themselves. */
#pragma once

#include <jansson.h>

#include "netlink/link.h"
#include "plugin/lldp/lldp_table.h"
#include "plugin/lldp/lldpd.h"

struct lldp_port {
	/* The owner keeps these current. */
	struct netlink *route;
	int epoll;      /* where the socket reports, with the port as its data */
	char *expected; /* a pattern for the switch's name, or NULL; freed with the port */
	bool shared;    /* Others than the host can send through it. */
	bool in_pod;    /* A claim has the whole port. */

	char link[IFNAMSIZ];
	int index;        /* 0 while the host has no such link */
	int fd;           /* or a negative errno */
	msec_t listen_at; /* The socket rests until then; NEVER while it is watched, or not wanted. */
	bool lldpd_answers, lldpd_knows;

	struct lldp_table table;
	char plugging[80]; /* which stay of the cable in its sockets the table is about */
	char plugging_at_answer[80];
};

struct lldp_port *lldp_port_new(struct netlink *route, int epoll);
void lldp_port_free(struct lldp_port *port);

/* link is NULL if the host has none. */
void lldp_port_set_link(struct lldp_port *port, const struct link *link);

/* For when its socket is readable, and for each of lldpd's answers. */
void lldp_port_receive(struct lldp_port *port, msec_t now);
void lldp_port_take_answer(struct lldp_port *port, const struct lldpd_answer *answer, msec_t now);

/* Call after any of those. Opens or closes the socket and forgets what has expired. Returns when to call
 * again. */
msec_t lldp_port_tend(struct lldp_port *port, msec_t now);

const struct lldp_neighbour *lldp_port_switch(const struct lldp_port *port); /* or NULL */

/* The switch, as a note from which a later daemon starts; NULL if there is none. The note does not change
 * while the switch only repeats itself. */
json_t *lldp_port_note(const struct lldp_port *port);
void lldp_port_recall(struct lldp_port *port, const json_t *note, msec_t now);
