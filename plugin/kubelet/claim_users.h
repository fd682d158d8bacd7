/* Asks the kubelet's PodResources API who has the claimed devices. Any thread may call it. */
#pragma once

#include <jansson.h>

#include "base/clock.h"
#include "base/error.h"

/* {"<CDI ID>": {"pod", "container"}}, with the first container that the kubelet lists for each. It is empty
 * unless the kubelet has the gate KubeletPodResourcesDynamicResources. */
int claim_users_list(const char *kubelet_dir, msec_t deadline, json_t **ret, struct error *err);
