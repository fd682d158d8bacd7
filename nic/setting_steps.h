/* The apply column of settings/setting_table.h: running the steps of the settings that a claim gives.
 *
 *   IN_IP_CONFIG(step)  step adds the setting to what the pod's link will get: see nic/ip_config.h
 *   ON_POD_LINK(step)   step sets it on that link, before it goes up and again at each container's start
 *   ON_PF               prepare sends it to the VF's PF, by its row in netlink/vf_settings.c
 *   READ_IN(file)       that file reads its member, as a part of a larger decision */
#pragma once

#include "nic/ip_config.h"
#include "nic/pod_setup.h"

void setting_steps_fill_ip_config(struct ip_config *config);
int setting_steps_set_pod_link(const struct pod_setup *setup, struct error *err);
