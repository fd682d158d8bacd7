/* rdma.memlock: how much memory a container may pin, which registering it with an RDMA device does. */
#pragma once

#include "cdi/hook/container.h"
#include "settings/settings.h"

/* The limit in bytes that the settings ask for, RLIM_INFINITY for none, or 0 if they do not say. */
unsigned long long memlock_asked(const struct nic_settings *settings);

/* Sets the limit of the container's first process, from which the others inherit it. */
int memlock_set(pid_t pid, const struct container_config *config, unsigned long long bytes,
		struct error *err);
