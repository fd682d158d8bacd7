/* Speeds, widths and versions in which a port differs from the same port of its node's peers. */
#pragma once

#include "plugin/fleet/problems.h"

void traits_compare(const struct census_node *const *peers, size_t count, struct fleet_problems *problems);

/* Such as "100 Gb/s", as a census's text. NULL for 0. */
const char *speed_text(int mbps);
