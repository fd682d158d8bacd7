/* What is wrong with a device, and for how long that is held against it. */
#pragma once

#include "plugin/inventory/host.h"

/* Finds the bond or parent that carries the device's traffic. Its group must be up to date. */
void health_follow(struct host *host, struct host_device *nic);

/* Starts from the fault that the last daemon left. Some take time to show, and the device must not be open
 * meanwhile. */
void health_resume(struct health *health, const char *fault, msec_t now);

/* Sets the device's health, vf_fault, wake and polled. Its PF's must be up to date. */
void health_judge(struct host *host, struct host_device *nic, bool shared, msec_t now);

/* Takes in the present fault, or NULL, and owns it. Bad news counts at once, and recovery after a hold-down.
 * A reason that keeps changing is held down too. Returns when to ask again, or 0. */
msec_t health_damp(struct health *health, char *fault, msec_t now);

/* Whether the present fault is a relapse, or has used up its prompt changes of reason. */
bool health_is_unsteady(const struct health *health);
