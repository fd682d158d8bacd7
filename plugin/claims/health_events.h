/* The Events for changes of health. What has been told is kept in the state folder, so that a restart repeats
 * nothing, and still tells what has changed meanwhile. Devices with one reason share one Event. */
#pragma once

#include "plugin/apiserver/status.h"
#include "plugin/model/device.h"
#include "state/record.h"

/* DeviceUnhealthy, DeviceHealthy and DevicesMissing on the Node. */
int health_events_for_node(struct status_writer *writer, const char *state_dir,
			   const struct device_list *devices, struct error *err);

/* The reasons of which the Node was told last, by the devices' names. NULL if there are none, or they cannot
 * be read. The caller releases them. */
json_t *health_events_last_faults(const char *state_dir);

/* The first two on the claim's pods, under its lock. unhealthy has the reasons, by the devices' names in the
 * allocation. */
int health_events_for_claim(struct status_writer *writer, const struct record *record, json_t *unhealthy,
			    struct error *err);
