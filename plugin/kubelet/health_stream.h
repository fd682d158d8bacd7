/* Device health, which the kubelet copies into the status of the pods that hold the devices. */
#pragma once

#include <time.h>

#include "plugin/kubelet/message.h"
#include "plugin/model/device.h"
#include "proto/health.pb-c.h"

/* The kubelet calls a device's health unknown 30 s after the last report, so reports are repeated. */
#define HEALTH_REPEAT_MS 10000

/* What NodeWatchResources sends. It lives in the arena, and borrows from the list and the pool's name. */
Health__Report *health_report(struct arena *arena, const struct device_list *list, const char *pool,
			      time_t now);
