/* The IP_RULES of netlink/ip.h. When it adds or removes a rule, the kernel lets a selector that the request
 * lacks match any value, and so takes a narrower rule for the one that is meant. These functions do not. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

int ip_rule_list(struct netlink *route, json_t **ret, struct error *err);

/* Each succeeds if there is nothing to do. Errors do not name the rule. */
int ip_rule_add(struct netlink *route, const json_t *rule, struct error *err);
int ip_rule_remove(struct netlink *route, const json_t *rule, struct error *err);
