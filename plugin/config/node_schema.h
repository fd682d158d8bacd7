/* What the node config may say. Private to this folder. */
#pragma once

#include "plugin/config/schema.h"

/* The normal form has every default filled in, so two files that mean the same compare equal. */
extern const struct type node_schema;

extern const struct type node_schema_attributes; /* [{select, nodeSelector, set}] */
extern const struct type node_schema_pool;       /* {name, subnet, gateway, range: [first, last]} */
