/* A client of the kubelet's PodResources API. Any thread may call it. */
#pragma once

#include <jansson.h>

#include "base/clock.h"
#include "base/error.h"

/* The devices that device plugins offer or have handed out: {"<device ID>": "<resource name>"}.
 * Returns -ENOENT if the kubelet has no such socket. */
int pod_resources_plugin_devices(const char *kubelet_dir, msec_t deadline, json_t **ret, struct error *err);

/* {"<CDI ID>": {"pod", "container", "pods"}}: the first container that the kubelet lists for each, and
 * all its pods. It is empty unless the kubelet has the gate KubeletPodResourcesDynamicResources. */
int pod_resources_claim_users(const char *kubelet_dir, msec_t deadline, json_t **ret, struct error *err);
