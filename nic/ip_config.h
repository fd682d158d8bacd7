/* What to set up in the pod, worked out from the config and what was found. It touches nothing. */
#pragma once

#include <jansson.h>

/* Each link routes its own addresses through the table of this number plus its index in the pod. */
#define IP_CONFIG_TABLE_BASE 1000000
#define IP_CONFIG_RULE_PRIORITY 31000   /* of a rule that gives none */
#define IP_CONFIG_SOURCE_PRIORITY 32000 /* just ahead of the main table's */
#define IP_CONFIG_DEFAULT_PENALTY 2000  /* added to the metric of an inherited default route */

/* A new object with mtu and vrf {name, table} if there are any, sysctls, and the four lists of
 * netlink/ip.h. index is the link's in the pod. */
json_t *ip_config_make(const json_t *interface, const json_t *found, int index);

/* Those of the host's rules that exist for this link, in a new array. */
json_t *ip_config_rules_of_link(const json_t *rules, const json_t *found);
