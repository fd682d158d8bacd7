/* The devices as a tree: NUMA node, PCIe root, switch, PF, VFs, with GPUs beside them. */
#pragma once

#include <stdio.h>

#include "plugin/model/device.h"

int topology_print(FILE *out, const char *sysfs_root, const struct device_list *list, struct error *err);
