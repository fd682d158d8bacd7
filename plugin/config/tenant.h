/* Holds a claim's author to the `who` column of settings/setting_table.h. Private to this folder. */
#pragma once

#include "plugin/config/nic_config.h"

/* Checks each key of one of a claim's NicConfigs against what the group and the class said. Both are
 * normal forms. */
int tenant_check(const struct nic_config_sources *sources, const json_t *admin, const json_t *claim,
		 struct error *err);

/* The path of the first setting in a normal form that is not open to every claim, or NULL. */
const char *tenant_guarded_setting(const struct nic_config_sources *sources, const json_t *config);
