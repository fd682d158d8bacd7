/* The metrics of the ports through which the published devices send. */
#pragma once

#include <stdio.h>

#include "plugin/model/device.h"

/* Any thread: reads their counters now. list may be NULL. */
void port_metrics_print(FILE *out, const char *sysfs_root, const struct device_list *list);
