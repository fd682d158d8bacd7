/* The devices that the records hold, for the inventory. It follows the folder rather than this daemon's own
 * calls, so it also sees what a second daemon or `nicdra release` does. For one thread. */
#pragma once

#include "plugin/inventory/inventory.h"

struct holds;

/* With live, the records' folder must exist, and is watched. Without, it is read once. */
int holds_open(const char *state_dir, bool live, struct holds **ret, struct error *err);
void holds_close(struct holds *holds);
DEFINE_DROP(holds, struct holds, holds_close)

/* When this is readable, call holds_notice(), which returns whether holds_get() may have news. */
int holds_fd(const struct holds *holds);
bool holds_notice(struct holds *holds);

/* Has holds_get() read every record again, to find those that were damaged or mended. */
void holds_distrust(struct holds *holds);

/* As inventory_options.holds. It reflects every record that was saved or deleted before the call. */
ssize_t holds_get(struct holds *holds, const struct hold **ret);
