/* Putting nicdra-hook where the container runtime can run it. */
#pragma once

#include "base/error.h"

/* Copies the nicdra-hook that lies beside this program to path, atomically and only if it differs, and runs
 * it once. lock_file is for lock_take(). Call it before any thread starts. */
int install_hook(const char *path, const char *lock_file, struct error *err);

/* Any thread: only the copy, for a hook that another daemon may have replaced since. */
int restore_hook(const char *path, const char *lock_file, struct error *err);
