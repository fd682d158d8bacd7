/* What the other end of a cable says about itself. Each text is one line of UTF-8, whatever was sent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define LLDP_TEXT_SIZE 256

struct lldp_neighbour {
	char chassis_id[LLDP_TEXT_SIZE], port_id[LLDP_TEXT_SIZE]; /* Together they identify it. */
	char name[LLDP_TEXT_SIZE];                                /* its system name, or else chassis_id */
	char port[LLDP_TEXT_SIZE]; /* port_id if that is a name; else its description, if it has one */
	char sender[18];           /* the frame's source MAC; empty if unknown */
	int ttl;                   /* seconds; 0 takes back what it said before */
};

/* Fills one of those texts from bytes, which end at the first NUL if they have one. */
void lldp_text_set(char text[LLDP_TEXT_SIZE], const void *bytes, size_t size);

/* Makes name and port what their comments say, from the system name and the description that they hold.
 * Returns false if an ID is empty. */
bool lldp_neighbour_complete(struct lldp_neighbour *neighbour, bool port_id_is_name);

/* A text as an attribute can hold it. One that is too long ends in a hash, so that two stay different. The
 * caller frees it. */
char *lldp_text_shorten(const char *text);

/* Whether the whole name fits the pattern. Any fits NULL. */
bool lldp_neighbour_matches(const struct lldp_neighbour *neighbour, const char *pattern);
