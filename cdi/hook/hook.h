/* The createRuntime hook. It runs on the host, with no daemon.
 *
 * A spec has a hook for each device, since only the runtime knows which of them a container gets. The first
 * to run attaches all the container's devices, of all its claims. The others find that done, and end at once.
 */
#pragma once

#include "cdi/hook/container.h"

int hook_run(const struct hook_arguments *arguments, const struct hook_state *state, struct error *err);
