/* What a link gets in the pod, worked out from the settings and from how it was on the host. It touches
 * nothing. */
#pragma once

#include "netlink/ip.h"
#include "state/record.h"

/* Each link routes its own addresses through the table of this number plus its index in the pod. */
#define IP_CONFIG_TABLE_BASE 1000000
#define IP_CONFIG_RULE_PRIORITY 31000   /* of a rule that gives none */
#define IP_CONFIG_SOURCE_PRIORITY 32000 /* just ahead of the main table's */
#define IP_CONFIG_LAST_PRIORITY 32765   /* the last that is ahead of it */
#define IP_CONFIG_DEFAULT_PENALTY 2000  /* added to the metric of an inherited default route */

struct ip_config {
	const struct nic_settings *settings;
	const struct nic_original *original;
	int index;

	int mtu;              /* or 0 to leave it */
	const char *vrf_name; /* or NULL */
	long long vrf_table;
	/* See netlink/sysctl.h. The first are what the claim needs. The second suit most pods, and are a
	 * container's to change. */
	json_t *sysctls, *default_sysctls;
	json_t *entries[IP_KIND_COUNT]; /* see netlink/ip.h, and for routes nic/pod_routes.h */
};

/* AUTO(ip_config_clear) struct ip_config config = ip_config_make(...). index is the link's in the pod. */
struct ip_config ip_config_make(const struct nic_settings *settings, const struct nic_original *original,
				int index);
void ip_config_clear(struct ip_config *config);

/* The steps that settings/setting_table.h names. */
void ip_config_set_mtu(struct ip_config *config);
void ip_config_add_addresses(struct ip_config *config);
void ip_config_inherit(struct ip_config *config);
void ip_config_add_routes(struct ip_config *config);
void ip_config_add_rules(struct ip_config *config);
void ip_config_add_neighbors(struct ip_config *config);
void ip_config_join_vrf(struct ip_config *config);
void ip_config_add_sysctls(struct ip_config *config);

/* For those steps. Each adds a copy, and the sysctls that it needs. */
void ip_config_add_address(struct ip_config *config, const json_t *entry);
void ip_config_add_route(struct ip_config *config, const json_t *route);

/* The texts of those entries of IP_ADDRESSES that reach past the link, in a new array; NULL if there are
 * none. */
json_t *ip_config_global_addresses(const json_t *addresses);

/* Those of the host's rules that exist for the link of a snapshot, in a new array. */
json_t *ip_config_rules_of_link(const json_t *rules, const json_t *snapshot);
