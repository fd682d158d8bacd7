/* Keeps this node's reservations equal to the addresses that its records have, on a thread of its own. The
 * one path serves unprepare, a failed prepare, a crash and an outage alike.
 *
 * A reservation that has vanished is made again, also for a claim whose record is lost or cannot be read. One
 * is deleted only on proof that its claim has done with it: either a marker (address_markers.h) with no
 * record, holder link or CDI spec left, or the API server's word that the claim has left the node. A node
 * with pools also gives back what deleted nodes have left behind. */
#pragma once

#include "plugin/claims/context.h"

/* Sets claims->address_sweep. The first sweep comes on request. */
int address_sweep_start(struct claims *claims, struct error *err);
void address_sweep_stop(struct address_sweep *sweep); /* Accepts NULL. */

/* The rest is for any thread. */

struct address_census *address_sweep_census(const struct address_sweep *sweep);

/* Sweeps now, and looks at other nodes' reservations too. */
void address_sweep_everything(struct address_sweep *sweep);

/* Sweeps now, if the node may have reservations. */
void address_sweep_soon(struct address_sweep *sweep);

/* Deleted nodes may hold more of a full pool: sweeps look at other nodes sooner than they would. */
void address_sweep_note_full_pool(struct address_sweep *sweep);

/* The record has been saved: its reservations are to be kept. The caller holds the claim's lock. */
void address_sweep_keep(struct address_sweep *sweep, const struct record *record);

/* The record was saved once, and has been released since. */
void address_sweep_give_back(struct address_sweep *sweep, const struct record *record);

/* One thread only: sweeps now if the config is another than last time, and has pools. */
void address_sweep_notice_config(struct address_sweep *sweep, struct node_config *config);
