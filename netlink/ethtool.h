/* What ethtool changes, over generic netlink (Linux 5.6). */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* Each acts in the calling thread's network namespace. */

/* Features, private flags, rings, channels, coalescing and pause, as far as kernel and driver have them. */
int ethtool_save(int index, json_t **ret, struct error *err);

/* Puts back whatever differs from what ethtool_save() gave, but for pause. */
int ethtool_restore(int index, const json_t *saved, struct error *err);

/* Pause is apart, since what a driver reports of it may depend on the carrier. The first returns 1 or 0. */
int ethtool_pause_differs(int index, const json_t *saved, struct error *err);
int ethtool_restore_pause(int index, const json_t *saved, struct error *err);

/* Sets those of wanted that differ. key is "privateFlags", "rings" or "channels". A value that the driver
 * lacks, or that is past its maximum, is refused by name before anything is set. */
int ethtool_tune(int index, const char *key, const json_t *wanted, bool only_check, struct error *err);

/* Sets features, {name: bool}, by the names that `ethtool -k` prints or -K takes. Fails, naming it, if one
 * does not take effect. */
int ethtool_set_features(int index, const json_t *features, struct error *err);
