/* What ethtool changes, over generic netlink (Linux 5.6). */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Each acts in the calling thread's network namespace. */

/* Features, private flags, rings, channels, coalescing and pause, as far as kernel and driver have them. */
int ethtool_save(int index, json_t **ret, struct error *err);

/* Puts back whatever differs from what ethtool_save() gave, but for pause. */
int ethtool_restore(int index, const json_t *saved, struct error *err);

/* Pause is apart, since what a driver reports of it may depend on the carrier. The first returns 1 or 0. */
int ethtool_pause_differs(int index, const json_t *saved, struct error *err);
int ethtool_restore_pause(int index, const json_t *saved, struct error *err);

/* Sets features, {name: bool}, by the names that `ethtool -k` prints or -K takes. Fails, naming it, if one
 * does not take effect. */
int ethtool_set_features(int index, const json_t *features, struct error *err);
