#include "netlink/ip_rule.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/json.h"
#include "netlink/fields.h"
#include "netlink/ip.h"

#define MEMBER(type, name) 0, offsetof(struct type, name)

static const struct netlink_field rule_fields[] = {
	{ "family", FIELD_U8, MEMBER(fib_rule_hdr, family), AF_INET },
	{ "priority", FIELD_U32, .attribute = FRA_PRIORITY },
	{ "source", FIELD_CIDR, FRA_SRC, .offset = offsetof(struct fib_rule_hdr, src_len) },
	{ "destination", FIELD_CIDR, FRA_DST, .offset = offsetof(struct fib_rule_hdr, dst_len) },
	{ "table", FIELD_U32, .attribute = FRA_TABLE },
	{ "iif", FIELD_TEXT, .attribute = FRA_IIFNAME },
	{ "oif", FIELD_TEXT, .attribute = FRA_OIFNAME },
	{ "mark", FIELD_U32, .attribute = FRA_FWMARK },
	{ "markMask", FIELD_U32, .attribute = FRA_FWMASK },
	{ "goto", FIELD_U32, .attribute = FRA_GOTO },
	{ "suppressPrefixLength", FIELD_U32, FRA_SUPPRESS_PREFIXLEN, .usual = UINT32_MAX },
	{ "suppressGroup", FIELD_U32, FRA_SUPPRESS_IFGROUP, .usual = UINT32_MAX },
	{ "ipProtocol", FIELD_U8, .attribute = FRA_IP_PROTO },
	{ "sourcePorts", FIELD_BYTES, .attribute = FRA_SPORT_RANGE },
	{ "destinationPorts", FIELD_BYTES, .attribute = FRA_DPORT_RANGE },
	{ "uids", FIELD_BYTES, .attribute = FRA_UID_RANGE },
	{ "protocol", FIELD_U8, .attribute = FRA_PROTOCOL },
	{ "tos", FIELD_U8, MEMBER(fib_rule_hdr, tos), 0 },
	{ "action", FIELD_U8, MEMBER(fib_rule_hdr, action), FR_ACT_TO_TBL },
	{ "not", FIELD_FLAG, MEMBER(fib_rule_hdr, flags), FIB_RULE_INVERT },
};
static const struct netlink_layout layout = LAYOUT(struct fib_rule_hdr, rule_fields);

static struct nl_msg *rule_message(int type, int flags)
{
	return netlink_message(type, flags, &(struct fib_rule_hdr){ 0 }, sizeof(struct fib_rule_hdr));
}

static int collect(struct nlmsghdr *reply, const void *unused, json_t *list)
{
	json_auto_t *rule = json_object();
	int rc = fields_read(&layout, reply, rule);

	(void)unused;
	if (rc == 0 && (!json_at(rule, "family") || json_int_at(rule, "family", 0) == AF_INET6))
		json_array_append(list, rule);
	return rc;
}

int ip_rule_list(struct netlink *route, json_t **ret, struct error *err)
{
	int rc = netlink_collect(route, rule_message(RTM_GETRULE, NLM_F_DUMP), collect, NULL, ret, err);

	return rc < 0 ? error_wrap(err, rc, "list rules") : 0;
}

static int write_rule(struct nl_msg *request, const json_t *rule, struct error *err)
{
	struct fib_rule_hdr *header = nlmsg_data(nlmsg_hdr(request));
	int rc = fields_write(&layout, rule, request, err);
	struct ip ip;

	if (ip_at(rule, "destination", &ip) || ip_at(rule, "source", &ip))
		header->family = ip.family;
	/* The kernel lists a priority of 0 as none, but would choose one for a request that has none. */
	if (!json_at(rule, "priority"))
		nla_put_u32(request, FRA_PRIORITY, 0);
	return rc;
}

static int send_rule(struct netlink *route, int type, int flags, const json_t *rule, struct error *err)
{
	struct nl_msg *request = rule_message(type, flags);
	int rc = write_rule(request, rule, err);

	rc = rc ?: netlink_request(route, TAKE(request), NULL, NULL, err);
	nlmsg_free(request);
	return rc;
}

/* The rule as the kernel would list it. */
static json_t *as_listed(const json_t *rule)
{
	struct nl_msg *message = rule_message(RTM_NEWRULE, 0);
	const struct fib_rule_hdr *header = nlmsg_data(nlmsg_hdr(message));
	json_t *listed = json_object();

	write_rule(message, rule, &(struct error){ 0 });
	fields_read(&layout, nlmsg_hdr(message), listed);
	if (!header->src_len)
		json_object_del(listed, "source");
	if (!header->dst_len)
		json_object_del(listed, "destination");
	if (json_at(listed, "mark") && !json_at(listed, "markMask"))
		json_object_set_new(listed, "markMask", json_integer(UINT32_MAX));
	nlmsg_free(message);
	return listed;
}

/* Appends the rules of its family and priority to peers, and gives its position there, or -1. */
static int find(struct netlink *route, const json_t *rule, json_t *peers, int *ret, struct error *err)
{
	json_auto_t *wanted = as_listed(rule), *all = NULL;
	int rc = ip_rule_list(route, &all, err);
	json_t *other;
	size_t i;

	*ret = -1;
	json_array_foreach(all, i, other) {
		if (json_int_at(other, "family", 0) != json_int_at(wanted, "family", 0) ||
		    json_int_at(other, "priority", 0) != json_int_at(wanted, "priority", 0))
			continue;
		if (*ret < 0 && json_equal(other, wanted))
			*ret = (int)json_array_size(peers);
		json_array_append(peers, other);
	}
	return rc;
}

int ip_rule_add(struct netlink *route, const json_t *rule, struct error *err)
{
	int position, rc = send_rule(route, RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, rule, err);

	if (rc != -EEXIST)
		return rc;

	json_auto_t *peers = json_array();

	rc = find(route, rule, peers, &position, err);
	return rc < 0 || position >= 0 ? rc : send_rule(route, RTM_NEWRULE, NLM_F_CREATE, rule, err);
}

/* Whether a request to remove rule could remove other. */
static bool could_match(json_t *rule, const json_t *other)
{
	json_auto_t *merged = json_copy((json_t *)other), *plain = json_copy((json_t *)other);

	json_object_update(merged, rule);
	/* The kernel does not compare these. */
	json_object_update_new(merged, json_pack("{s:n, s:n}", "not", "goto"));
	json_object_update_new(plain, json_pack("{s:n, s:n}", "not", "goto"));
	return json_equal(merged, plain);
}

int ip_rule_remove(struct netlink *route, const json_t *rule, struct error *err)
{
	json_auto_t *peers = json_array();
	int position, rc = find(route, rule, peers, &position, err);
	bool hidden = false;
	const json_t *peer;
	size_t i;

	if (rc < 0 || position < 0)
		return rc;
	for (int k = 0; k < position; k++)
		hidden |= could_match(json_array_get(peers, position), json_array_get(peers, k));
	if (!hidden)
		return send_rule(route, RTM_DELRULE, 0, rule, err);

	/* Only the first of a priority is sure to be the one that goes. So each in turn goes, after a copy of
	 * it has been put at the back. */
	json_array_foreach(peers, i, peer) {
		if (rc == 0 && (int)i != position)
			rc = send_rule(route, RTM_NEWRULE, NLM_F_CREATE, peer, err);
		rc = rc ?: send_rule(route, RTM_DELRULE, 0, peer, err);
	}
	return rc;
}
