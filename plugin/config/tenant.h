/* The fields that reach past the pod, and when a claim's author may set them. Private to this folder. */
#pragma once

#include "plugin/config/nic_config.h"
#include "plugin/config/schema.h"

extern const struct type tenant_allow; /* a group's allow section */

/* Checks one of a claim's NicConfigs against what the group and the class said. Both are normal forms. */
int tenant_check(const struct nic_config_sources *sources, const json_t *admin, const json_t *claim,
		 struct error *err);

/* The path of the first guarded field that a normal form sets, or NULL. */
const char *tenant_guarded_field(const json_t *config, bool shared);
