/* The tree of `nicdra topology`: NUMA node, PCIe root, switch, PF, VFs, with GPUs beside them. */
#pragma once

#include <stdio.h>

#include "plugin/model/device.h"

/* The caller owns *ret, which is for the two functions below. */
int topology_make(const char *sysfs_root, const struct device_list *list, json_t **ret, struct error *err);

void topology_print(FILE *out, const json_t *tree);

/* In a new array, as docs/commands.md describes it. */
json_t *topology_document(const json_t *tree);
