/* interface.name: net%d. The number depends on the pod's other claims, which other threads are preparing. So
 * the first that needs a number works out all the request's, from the allocations alone and not from how far
 * the others have got. A retry therefore comes to the same names. */
#pragma once

#include "plugin/claims/context.h"
#include "plugin/claims/resolve.h"

/* Gives each such device of a record from resolve_record() the lowest number from 1 that is free in the pod,
 * in the order of the pod's claims and their requests. Does nothing, and reads nothing, if it has none.
 *
 * The request's link_names holds the result: for each claim's UID, an object from device keys to names. */
int numbered_names_assign(const struct claims *claims, const struct resolve_input *input,
			  struct record *record, msec_t deadline, struct error *err);
