/* The groups that have fewer devices than their expect.devices says. */
#pragma once

#include "plugin/inventory/host.h"

/* Counts the listed devices, and logs what has changed. Returns whether host->shortfalls has. A group whose
 * VFs are still being made keeps its last answer, and sets *ret_waiting. */
bool shortfalls_update(struct host *host, bool *ret_waiting);
