/* The types of the settings that concern a container's process. Private to this folder. */
#pragma once

#include "plugin/config/schema.h"

/* "unlimited", or a Kubernetes quantity. The normal form is that word, or the number of bytes as text. */
extern const struct type container_schema_memlock;

extern const struct type container_schema_variables;
extern const struct type container_schema_additional_info;

/* Refuses a NicConfig whose variables name a list that its env asks for. */
int container_schema_check(const struct config_node *at, const json_t *config, struct error *err);
