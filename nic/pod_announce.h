/* Telling the neighbours of a link's addresses, which they may remember at another MAC. */
#pragma once

#include "nic/pod_setup.h"

/* The link must have its carrier. has_gids: a RoCE device's GID table follows its addresses. */
int pod_announce(const struct pod_setup *setup, bool has_gids, struct error *err);
