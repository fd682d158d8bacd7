#include "netlink/devconf.h"

#include <linux/rtnetlink.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link.h"

/* In the order of IPV4_DEVCONF_* and DEVCONF_*. NULL stands for one that cannot be set, or that netlink
 * reports in another unit or sign than its file takes. Those, and newer ones, are left to netlink/sysctl.h.
 */
/* clang-format off */
static const char *const ipv4_names[] = {
	"forwarding", NULL, "proxy_arp", "accept_redirects", "secure_redirects", "send_redirects",
	"shared_media", "rp_filter", "accept_source_route", "bootp_relay", "log_martians", "tag",
	"arp_filter", "medium_id", "disable_xfrm", "disable_policy", "force_igmp_version", "arp_announce",
	"arp_ignore", "promote_secondaries", "arp_accept", "arp_notify", "accept_local", "src_valid_mark",
	"proxy_arp_pvlan", "route_localnet", "igmpv2_unsolicited_report_interval",
	"igmpv3_unsolicited_report_interval", "ignore_routes_with_linkdown", "drop_unicast_in_l2_multicast",
	"drop_gratuitous_arp", "bc_forwarding", "arp_evict_nocarrier",
};
static const char *const ipv6_names[] = {
	"forwarding", "hop_limit", NULL, "accept_ra", "accept_redirects", "autoconf", "dad_transmits",
	"router_solicitations", NULL, NULL, "use_tempaddr", "temp_valid_lft", "temp_prefered_lft",
	"regen_max_retry", "max_desync_factor", "max_addresses", "force_mld_version", "accept_ra_defrtr",
	"accept_ra_pinfo", "accept_ra_rtr_pref", NULL, "accept_ra_rt_info_max_plen", "proxy_ndp",
	"optimistic_dad", "accept_source_route", NULL, "disable_ipv6", "accept_dad", "force_tllao",
	"ndisc_notify", "mldv1_unsolicited_report_interval", "mldv2_unsolicited_report_interval",
	"suppress_frag_ndisc", "accept_ra_from_local", "use_optimistic", "accept_ra_mtu", NULL,
	"use_oif_addrs_only", "accept_ra_min_hop_limit", "ignore_routes_with_linkdown",
	"drop_unicast_in_l2_multicast", "drop_unsolicited_na", "keep_addr_on_down", NULL, "seg6_enabled",
	"seg6_require_hmac", "enhanced_dad", "addr_gen_mode", "disable_policy",
	"accept_ra_rt_info_min_plen", "ndisc_tclass", "rpl_seg_enabled", NULL, "ioam6_enabled", "ioam6_id",
	NULL, "ndisc_evict_nocarrier", "accept_untracked_na", "accept_ra_min_lft",
};
/* clang-format on */

#define IPV6_MTU_POSITION 2 /* DEVCONF_MTU6 */
#define COUNT_MAX MAX(ARRAY_SIZE(ipv4_names), ARRAY_SIZE(ipv6_names))

static const struct family {
	const char *key;
	int number, attribute;
	const char *const *names;
	size_t count;
} families[] = {
	{ "ipv4", AF_INET, IFLA_INET_CONF, ipv4_names, ARRAY_SIZE(ipv4_names) },
	{ "ipv6", AF_INET6, IFLA_INET6_CONF, ipv6_names, ARRAY_SIZE(ipv6_names) },
};

static json_t *numbers_as_text(const struct nlattr *array, size_t limit)
{
	const int32_t *numbers = nla_data(array);
	char text[COUNT_MAX * sizeof(" -2147483648")];
	size_t size = 0;

	for (size_t i = 0; i < MIN(limit, nla_len(array) / sizeof(*numbers)); i++)
		size += snprintf(text + size, sizeof(text) - size, "%s%d", i ? " " : "", numbers[i]);
	return json_stringn(text, size);
}

json_t *devconf_parse(struct nlmsghdr *reply)
{
	if (!nlmsg_valid_hdr(reply, sizeof(struct ifinfomsg)))
		return NULL;

	const struct nlattr *all = nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_AF_SPEC);
	json_t *saved = json_object();

	for (const struct family *family = families; family < families + ARRAY_SIZE(families); family++) {
		const struct nlattr *array =
			attribute_in(attribute_in(all, family->number), family->attribute);

		if (array)
			json_object_set_new(saved, family->key, numbers_as_text(array, family->count));
	}
	return saved;
}

static int collect(struct nlmsghdr *reply, const void *unused, json_t *list)
{
	(void)unused;
	return json_array_append_new(list, devconf_parse(reply)) < 0 ? -EBADMSG : 0;
}

int devconf_save(struct netlink *route, int index, json_t **ret, struct error *err)
{
	int rc = netlink_collect_one(route, link_get_message(0, index), collect, NULL, ret, err);

	return rc < 0 ? error_wrap(err, rc, "read the link's sysctls") : 0;
}

static bool next_number(const char **text, long *ret)
{
	const char *start = *text ?: "";
	char *end;

	*ret = strtol(start, &end, 10);
	*text = end;
	return end != start;
}

json_t *devconf_difference(const json_t *saved, const json_t *now)
{
	json_t *changes = json_object();

	for (const struct family *family = families; family < families + ARRAY_SIZE(families); family++) {
		const char *olds = json_text_at(saved, family->key), *news = json_text_at(now, family->key);
		long old, new;

		for (size_t i = 0; i < family->count && next_number(&olds, &old) && next_number(&news, &new);
		     i++) {
			if (old == new || !family->names[i])
				continue;

			AUTO_FREE char *key =
				xasprintf("net.%s.conf.IFNAME.%s", family->key, family->names[i]);
			json_object_set_new(changes, key, json_sprintf("%ld", old));
		}
	}
	return changes;
}

long devconf_ipv6_mtu(const json_t *saved)
{
	const char *numbers = json_text_at(saved, "ipv6");
	long value = 0;

	for (int i = 0; i <= IPV6_MTU_POSITION; i++)
		next_number(&numbers, &value);
	return value;
}

bool devconf_covers(const char *key, const char *name)
{
	for (const struct family *family = families; family < families + ARRAY_SIZE(families); family++) {
		for (size_t i = 0; text_equal(key, family->key) && i < family->count; i++) {
			if (text_equal(family->names[i], name))
				return true;
		}
	}
	return false;
}
