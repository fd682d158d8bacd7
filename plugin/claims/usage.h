/* What has become of a prepared claim, by the hook's notes. Both are false for a record of another boot. */
#pragma once

#include "state/record.h"

/* The hook has finished for one of its devices. */
bool usage_was_attached(const struct record *record);

/* A pod that has one of its devices is still alive. True when in doubt. */
bool usage_in_container(const struct record *record);
