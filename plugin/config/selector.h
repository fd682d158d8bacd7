/* Selectors of devices and of nodes. Private to this folder.
 *
 * The keys of one selector must all match, and of a key's values any one. */
#pragma once

#include "plugin/config/node_config.h"
#include "plugin/config/schema.h"

#define NODES_MAX 65536

extern const struct type selector_list;      /* one selector or several, of which any may match */
extern const struct type selector_exclusion; /* a selector that may hold a nodeSelector */
extern const struct type selector_of_nodes;
extern const struct type selector_node_name;
extern const struct type selector_link_name;

/* These take normal forms. */

bool selector_matches(const json_t *selector, const struct selector_subject *subject);
/* For a group. A virtual link without RDMA must be asked for by ifNames or types, or a wide selector would
 * give away the host's ends of other pods' veths. */
bool selector_selects(const json_t *selector, const struct selector_subject *subject);
/* The same, but a PF named in pfNames or rootDevices with no range is matched together with its VFs. */
bool selector_excludes(const json_t *selector, const struct selector_subject *subject);
/* Whether it selects the PF, or is sure to mean this PF's VFs, which need not exist yet. */
bool selector_means_pf(const json_t *selector, const struct selector_subject *pf);
bool selector_matches_everything(const json_t *selector);

/* Whether the rule's nodeSelector, if it has one, matches the labels. */
bool selector_rule_applies(const json_t *rule, const json_t *labels);
