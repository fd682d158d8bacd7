/* Moving a claim's links into its pod while the runtime is still making the sandbox and the first container.
 * The kernel takes far longer over a move than the hook over all its other steps.
 *
 * The daemon may not read pods, so it guesses that the first container names the whole claim. Once that has
 * started, the links that its hook did not take go back to the host.
 *
 * This only saves time. Whatever is missed or fails here, the hook or unprepare does or reports. */
#pragma once

#include "state/record.h"

struct early_moves;

/* Borrows the path. The thread starts with the first claim that has a link to move. All the functions accept
 * NULL, which is how the feature is off. */
struct early_moves *early_moves_new(const char *state_dir);

/* Takes back the links that no hook has yet. The daemon's pins may end with it, the next daemon does not know
 * which pods to follow, and an earlier release could not find the links at all. */
void early_moves_free(struct early_moves *moves);

/* Any thread: the claim has been prepared, and its pod's sandbox is about to be made; or it is released. */
void early_moves_expect(struct early_moves *moves, const struct record *record);
void early_moves_forget(struct early_moves *moves, const char *uid);
