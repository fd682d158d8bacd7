/* What the node config may say. Private to this folder. */
#pragma once

#include <stdint.h>

#include "plugin/config/schema.h"

/* The normal form has every default filled in, so two files that mean the same compare equal. */
extern const struct type node_schema;

extern const struct type node_schema_attributes; /* [{select, nodeSelector, set}] */
extern const struct type node_schema_pool;       /* {name, subnet, gateway, range: [first, last], ...} */
extern const struct type node_schema_namespaces;

/* Compares the entries of addressPools with each other. */
int node_schema_check_pools(const struct config_node *at, const json_t *rules, struct error *err);
/* Compares a group's defaults and allow with them, which here are an object by name. */
int node_schema_check_group_pools(const struct config_node *at, const json_t *group, const json_t *pools,
				  struct error *err);

/* The first and the last of pf.guids. False if the text, which may be NULL, is not two GUIDs. */
bool node_schema_guid_range(const char *text, uint64_t ret[2]);
