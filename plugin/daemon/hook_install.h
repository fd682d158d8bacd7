/* Putting nicdra-hook where the container runtime can run it. */
#pragma once

#include "base/error.h"

/* Copies the nicdra-hook that lies beside this program to path, atomically and only if it differs, and runs
 * it once. state_dir has the lock. Call it before any thread starts. */
int install_hook(const char *path, const char *state_dir, struct error *err);

/* Any thread: only the copy, for a hook that another daemon may have replaced since. */
int restore_hook(const char *path, const char *state_dir, struct error *err);
