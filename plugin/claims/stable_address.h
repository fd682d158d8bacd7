/* vf.mac: stable and vf.guid: stable. docs/claims.md gives the formula, which users rely on. */
#pragma once

#include "state/record.h"

/* Puts addresses in place of that word. The name of a claim for extended resources is random, so with
 * extended it is left out. */
void stable_addresses_assign(struct record *record, bool extended);
