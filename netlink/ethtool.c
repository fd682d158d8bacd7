#include "netlink/ethtool.h"

#include <fnmatch.h>
#include <linux/ethtool_netlink.h>
#include <linux/genetlink.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"

#define HEADER ETHTOOL_A_FEATURES_HEADER /* the same number in every message */
#define NONE UINT32_MAX

/* Newer than Debian 12's headers. */
enum { RINGS_RX_PUSH = 14, RINGS_TX_PUSH_BUF_LEN = 15, RINGS_HDS_THRESH = 17 };

static const struct netlink_field ring_fields[] = {
	{ "rx", FIELD_U32, ETHTOOL_A_RINGS_RX, .usual = NONE },
	{ "tx", FIELD_U32, ETHTOOL_A_RINGS_TX, .usual = NONE },
	{ "rxMini", FIELD_U32, ETHTOOL_A_RINGS_RX_MINI, .usual = NONE },
	{ "rxJumbo", FIELD_U32, ETHTOOL_A_RINGS_RX_JUMBO, .usual = NONE },
	{ "rxBufLen", FIELD_U32, ETHTOOL_A_RINGS_RX_BUF_LEN, .usual = NONE },
	{ "cqeSize", FIELD_U32, ETHTOOL_A_RINGS_CQE_SIZE, .usual = NONE },
	{ "txPush", FIELD_U8, ETHTOOL_A_RINGS_TX_PUSH, .usual = NONE },
	{ "rxPush", FIELD_U8, RINGS_RX_PUSH, .usual = NONE },
	{ "txPushBufLen", FIELD_U32, RINGS_TX_PUSH_BUF_LEN, .usual = NONE },
	{ "hdsThresh", FIELD_U32, RINGS_HDS_THRESH, .usual = NONE },
	{ "tcpDataSplit", FIELD_U8, ETHTOOL_A_RINGS_TCP_DATA_SPLIT, .usual = NONE },
};

static const struct netlink_field ring_limits[] = {
	{ "rx", FIELD_U32, .attribute = ETHTOOL_A_RINGS_RX_MAX },
	{ "tx", FIELD_U32, .attribute = ETHTOOL_A_RINGS_TX_MAX },
	{ "rxMini", FIELD_U32, .attribute = ETHTOOL_A_RINGS_RX_MINI_MAX },
	{ "rxJumbo", FIELD_U32, .attribute = ETHTOOL_A_RINGS_RX_JUMBO_MAX },
};

static const struct netlink_field channel_limits[] = {
	{ "rx", FIELD_U32, .attribute = ETHTOOL_A_CHANNELS_RX_MAX },
	{ "tx", FIELD_U32, .attribute = ETHTOOL_A_CHANNELS_TX_MAX },
	{ "combined", FIELD_U32, .attribute = ETHTOOL_A_CHANNELS_COMBINED_MAX },
	{ "other", FIELD_U32, .attribute = ETHTOOL_A_CHANNELS_OTHER_MAX },
};

static const struct netlink_field channel_fields[] = {
	{ "rx", FIELD_U32, ETHTOOL_A_CHANNELS_RX_COUNT, .usual = NONE },
	{ "tx", FIELD_U32, ETHTOOL_A_CHANNELS_TX_COUNT, .usual = NONE },
	{ "combined", FIELD_U32, ETHTOOL_A_CHANNELS_COMBINED_COUNT, .usual = NONE },
	{ "other", FIELD_U32, ETHTOOL_A_CHANNELS_OTHER_COUNT, .usual = NONE },
};

static const struct netlink_field coalesce_fields[] = {
	{ "rxUsecs", FIELD_U32, ETHTOOL_A_COALESCE_RX_USECS, .usual = NONE },
	{ "rxFrames", FIELD_U32, ETHTOOL_A_COALESCE_RX_MAX_FRAMES, .usual = NONE },
	{ "txUsecs", FIELD_U32, ETHTOOL_A_COALESCE_TX_USECS, .usual = NONE },
	{ "txFrames", FIELD_U32, ETHTOOL_A_COALESCE_TX_MAX_FRAMES, .usual = NONE },
	{ "adaptiveRx", FIELD_U8, ETHTOOL_A_COALESCE_USE_ADAPTIVE_RX, .usual = NONE },
	{ "adaptiveTx", FIELD_U8, ETHTOOL_A_COALESCE_USE_ADAPTIVE_TX, .usual = NONE },
	{ "rxUsecsIrq", FIELD_U32, ETHTOOL_A_COALESCE_RX_USECS_IRQ, .usual = NONE },
	{ "rxFramesIrq", FIELD_U32, ETHTOOL_A_COALESCE_RX_MAX_FRAMES_IRQ, .usual = NONE },
	{ "txUsecsIrq", FIELD_U32, ETHTOOL_A_COALESCE_TX_USECS_IRQ, .usual = NONE },
	{ "txFramesIrq", FIELD_U32, ETHTOOL_A_COALESCE_TX_MAX_FRAMES_IRQ, .usual = NONE },
	{ "rxUsecsLow", FIELD_U32, ETHTOOL_A_COALESCE_RX_USECS_LOW, .usual = NONE },
	{ "rxFramesLow", FIELD_U32, ETHTOOL_A_COALESCE_RX_MAX_FRAMES_LOW, .usual = NONE },
	{ "txUsecsLow", FIELD_U32, ETHTOOL_A_COALESCE_TX_USECS_LOW, .usual = NONE },
	{ "txFramesLow", FIELD_U32, ETHTOOL_A_COALESCE_TX_MAX_FRAMES_LOW, .usual = NONE },
	{ "rxUsecsHigh", FIELD_U32, ETHTOOL_A_COALESCE_RX_USECS_HIGH, .usual = NONE },
	{ "rxFramesHigh", FIELD_U32, ETHTOOL_A_COALESCE_RX_MAX_FRAMES_HIGH, .usual = NONE },
	{ "txUsecsHigh", FIELD_U32, ETHTOOL_A_COALESCE_TX_USECS_HIGH, .usual = NONE },
	{ "txFramesHigh", FIELD_U32, ETHTOOL_A_COALESCE_TX_MAX_FRAMES_HIGH, .usual = NONE },
	{ "statsBlockUsecs", FIELD_U32, ETHTOOL_A_COALESCE_STATS_BLOCK_USECS, .usual = NONE },
	{ "pktRateLow", FIELD_U32, ETHTOOL_A_COALESCE_PKT_RATE_LOW, .usual = NONE },
	{ "pktRateHigh", FIELD_U32, ETHTOOL_A_COALESCE_PKT_RATE_HIGH, .usual = NONE },
	{ "rateSampleInterval", FIELD_U32, ETHTOOL_A_COALESCE_RATE_SAMPLE_INTERVAL, .usual = NONE },
	{ "useCqeModeTx", FIELD_U8, ETHTOOL_A_COALESCE_USE_CQE_MODE_TX, .usual = NONE },
	{ "useCqeModeRx", FIELD_U8, ETHTOOL_A_COALESCE_USE_CQE_MODE_RX, .usual = NONE },
};

static const struct netlink_field pause_fields[] = {
	{ "autoneg", FIELD_U8, ETHTOOL_A_PAUSE_AUTONEG, .usual = NONE },
	{ "rx", FIELD_U8, ETHTOOL_A_PAUSE_RX, .usual = NONE },
	{ "tx", FIELD_U8, ETHTOOL_A_PAUSE_TX, .usual = NONE },
};

/* A group is either numbers, saved as an object, or named bits, saved as an array of those that are on. */
static const struct ethtool_group {
	const char *key;
	int get, set;
	struct netlink_layout numbers, limits;
	int bits, changeable_bits;
} groups[] = {
	{ "features", ETHTOOL_MSG_FEATURES_GET, ETHTOOL_MSG_FEATURES_SET, .bits = ETHTOOL_A_FEATURES_WANTED,
	  .changeable_bits = ETHTOOL_A_FEATURES_HW },
	{ "privateFlags", ETHTOOL_MSG_PRIVFLAGS_GET, ETHTOOL_MSG_PRIVFLAGS_SET,
	  .bits = ETHTOOL_A_PRIVFLAGS_FLAGS },
	{ "rings", ETHTOOL_MSG_RINGS_GET, ETHTOOL_MSG_RINGS_SET,
	  .numbers = LAYOUT(struct genlmsghdr, ring_fields),
	  .limits = LAYOUT(struct genlmsghdr, ring_limits) },
	{ "channels", ETHTOOL_MSG_CHANNELS_GET, ETHTOOL_MSG_CHANNELS_SET,
	  .numbers = LAYOUT(struct genlmsghdr, channel_fields),
	  .limits = LAYOUT(struct genlmsghdr, channel_limits) },
	{ "coalesce", ETHTOOL_MSG_COALESCE_GET, ETHTOOL_MSG_COALESCE_SET,
	  .numbers = LAYOUT(struct genlmsghdr, coalesce_fields) },
	{ "pause", ETHTOOL_MSG_PAUSE_GET, ETHTOOL_MSG_PAUSE_SET,
	  .numbers = LAYOUT(struct genlmsghdr, pause_fields) },
};
static const struct ethtool_group *const feature_group = &groups[0];
static const struct ethtool_group *const pause_group = &groups[ARRAY_SIZE(groups) - 1];

/* The ethtool program's own names for sets of the kernel's features. */
static const struct {
	const char *brief, *full, *pattern;
} aliases[] = {
	{ "rx", "rx-checksumming", "rx-checksum" },
	{ "tx", "tx-checksumming", "tx-checksum-*" },
	{ "sg", "scatter-gather", "tx-scatter-gather*" },
	{ "tso", "tcp-segmentation-offload", "tx-tcp*-segmentation" },
	{ "gso", "generic-segmentation-offload", "tx-generic-segmentation" },
	{ "gro", "generic-receive-offload", "rx-gro" },
	{ "lro", "large-receive-offload", "rx-lro" },
	{ "rxvlan", "rx-vlan-offload", "rx-vlan-hw-parse" },
	{ "txvlan", "tx-vlan-offload", "tx-vlan-hw-insert" },
	{ "ntuple", "ntuple-filters", "rx-ntuple-filter" },
	{ "rxhash", "receive-hashing", "rx-hashing" },
};

struct session {
	struct netlink *socket;
	int family, index;
};

static void session_close(struct session *session)
{
	netlink_close(session->socket);
}

static struct nlattr *find(struct nlmsghdr *reply, int type)
{
	return nlmsg_valid_hdr(reply, GENL_HDRLEN) ? nlmsg_find_attr(reply, GENL_HDRLEN, type) : NULL;
}

static int on_family(struct nlmsghdr *reply, void *context)
{
	*(int *)context = attribute_number(find(reply, CTRL_ATTR_FAMILY_ID), 0);
	return 0;
}

/* -ENOENT: the kernel is too old. */
static int session_open(struct session *session, struct error *err)
{
	const struct genlmsghdr header = { .cmd = CTRL_CMD_GETFAMILY, .version = 1 };
	int rc = netlink_open(NETLINK_GENERIC, &session->socket, err);

	if (rc < 0)
		return rc;

	struct nl_msg *request = netlink_message(GENL_ID_CTRL, 0, &header, sizeof(header));
	nla_put_string(request, CTRL_ATTR_FAMILY_NAME, ETHTOOL_GENL_NAME);
	rc = netlink_read(session->socket, request, on_family, NULL, &session->family, err);
	return rc < 0 ? error_wrap(err, rc, "find ethtool's netlink family, which needs Linux 5.6") : 0;
}

static struct nl_msg *message(const struct session *session, int command)
{
	const struct genlmsghdr header = { .cmd = command, .version = ETHTOOL_GENL_VERSION };
	struct nl_msg *request = netlink_message(session->family, 0, &header, sizeof(header));
	struct nlattr *nest = nla_nest_start(request, HEADER);

	nla_put_u32(request, ETHTOOL_A_HEADER_DEV_INDEX, session->index);
	nla_nest_end(request, nest);
	return request;
}

/* {name: bool} for the bits that a set mentions. A set with no mask mentions only those that are on. */
static json_t *read_bits(const struct nlattr *set)
{
	const struct nlattr *bits = attribute_in(set, ETHTOOL_A_BITSET_BITS);
	bool all_on = attribute_in(set, ETHTOOL_A_BITSET_NOMASK);
	json_t *values = json_object();
	struct nlattr *bit;
	int left;

	if (!bits)
		return values;
	nla_for_each_nested(bit, bits, left) {
		json_auto_t *name = attribute_value(attribute_in(bit, ETHTOOL_A_BITSET_BIT_NAME), FIELD_TEXT);

		if (json_string_length(name))
			json_object_set_new(
				values, json_string_value(name),
				json_boolean(all_on || attribute_in(bit, ETHTOOL_A_BITSET_BIT_VALUE)));
	}
	return values;
}

static int write_bits(struct nl_msg *request, int type, const json_t *values)
{
	struct nlattr *set = nla_nest_start(request, type);
	struct nlattr *bits = nla_nest_start(request, ETHTOOL_A_BITSET_BITS);
	const char *name;
	const json_t *on;

	json_object_foreach((json_t *)values, name, on) {
		struct nlattr *bit = nla_nest_start(request, ETHTOOL_A_BITSET_BITS_BIT);

		if (!bit || nla_put_string(request, ETHTOOL_A_BITSET_BIT_NAME, name) < 0 ||
		    (json_is_true(on) && nla_put_flag(request, ETHTOOL_A_BITSET_BIT_VALUE) < 0))
			return -1;
		nla_nest_end(request, bit);
	}
	nla_nest_end(request, bits);
	return nla_nest_end(request, set);
}

static int collect(struct nlmsghdr *reply, const void *context, json_t *list)
{
	const struct ethtool_group *group = context;
	json_t *values = group->bits ? read_bits(find(reply, group->bits)) : json_object();

	json_array_append_new(list, values);
	if (!group->bits)
		return fields_read(&group->numbers, reply, values);
	if (!group->changeable_bits)
		return 0;

	json_auto_t *on = json_copy(values);
	json_auto_t *changeable = read_bits(find(reply, group->changeable_bits));
	const char *name;
	const json_t *can;

	json_object_clear(values);
	json_object_foreach(changeable, name, can)
		if (json_is_true(can))
			json_object_set_new(values, name, json_boolean(json_object_get(on, name)));
	return 0;
}

/* Gives an empty object if the driver lacks the group. */
static int group_get(const struct session *session, const struct ethtool_group *group, json_t **ret,
		     struct error *err)
{
	int rc = netlink_collect_one(session->socket, message(session, group->get), collect, group, ret, err);

	if (rc == -EOPNOTSUPP || rc == -EINVAL)
		*ret = json_object();
	else if (rc < 0)
		return error_wrap(err, rc, "read ethtool %s", group->key);
	return 0;
}

/* Only features have a reply: those that were asked for and did not take effect. */
static int on_set(struct nlmsghdr *reply, void *missed)
{
	return missed ? json_object_update_new(missed, read_bits(find(reply, ETHTOOL_A_FEATURES_WANTED))) : 0;
}

static int group_set(const struct session *session, const struct ethtool_group *group, const json_t *values,
		     json_t *missed, struct error *err)
{
	if (json_object_size(values) == 0)
		return 0;

	struct nl_msg *request = message(session, group->set);
	if ((group->bits ? write_bits(request, group->bits, values)
			 : fields_write(&group->numbers, values, request, err)) < 0) {
		nlmsg_free(request);
		return error_set(err, -EMSGSIZE, "there are too many ethtool %s", group->key);
	}
	return netlink_request(session->socket, request, on_set, missed, err);
}

static json_t *names_that_are_on(json_t *bits)
{
	json_t *names = json_array();
	const char *name;
	const json_t *on;

	json_object_foreach(bits, name, on)
		if (json_is_true(on))
			json_array_append_new(names, json_string(name));
	return names;
}

int ethtool_save(int index, json_t **ret, struct error *err)
{
	AUTO(session_close) struct session session = { .index = index };
	json_auto_t *saved = json_object();
	int rc = session_open(&session, err);

	if (rc < 0 && rc != -ENOENT)
		return rc;
	for (size_t i = 0; session.family && i < ARRAY_SIZE(groups); i++) {
		json_auto_t *values = NULL;

		rc = group_get(&session, &groups[i], &values, err);
		if (rc < 0)
			return rc;
		if (json_object_size(values))
			json_object_set_new(saved, groups[i].key,
					    groups[i].bits ? names_that_are_on(values) : json_incref(values));
	}
	*ret = TAKE(saved);
	return 0;
}

static int group_restore(const struct session *session, const struct ethtool_group *group,
			 const json_t *saved, struct error *err)
{
	json_auto_t *now = NULL, *changes = json_object();
	int rc = group_get(session, group, &now, err);
	const char *name;
	const json_t *value;

	if (rc < 0)
		return rc;
	json_object_foreach(now, name, value) {
		json_t *old = group->bits ? json_boolean(json_array_has_text(saved, name))
					  : json_object_get(saved, name);

		if (old && !json_equal(old, value))
			json_object_set(changes, name, old);
	}
	rc = group_set(session, group, changes, NULL, err);
	return rc < 0 ? error_wrap(err, rc, "restore ethtool %s", group->key) : 0;
}

int ethtool_restore(int index, const json_t *saved, struct error *err)
{
	AUTO(session_close) struct session session = { .index = index };
	int rc = json_object_size(saved) ? session_open(&session, err) : 0;

	if (rc < 0)
		return rc;
	/* A refusal does not stop the others, and one group can be in another's way: so, two rounds. */
	for (int round = 0; round < 2 && (round == 0 || rc < 0); round++) {
		rc = 0;
		for (size_t i = 0; i < ARRAY_SIZE(groups); i++) {
			const json_t *old = json_object_get(saved, groups[i].key);

			if (old && &groups[i] != pause_group)
				rc = last_failure(rc, group_restore(&session, &groups[i], old, err));
		}
	}
	return rc;
}

int ethtool_pause_differs(int index, const json_t *saved, struct error *err)
{
	AUTO(session_close) struct session session = { .index = index };
	const json_t *old = json_object_get(saved, pause_group->key);
	json_auto_t *now = NULL;

	if (!old)
		return 0;

	int rc = session_open(&session, err);
	rc = rc ?: group_get(&session, pause_group, &now, err);
	return rc ?: !json_equal(old, now);
}

int ethtool_restore_pause(int index, const json_t *saved, struct error *err)
{
	AUTO(session_close) struct session session = { .index = index };
	int rc = session_open(&session, err);

	return rc ?: group_restore(&session, pause_group, json_object_get(saved, pause_group->key), err);
}

static int check_flags(const json_t *wanted, const json_t *now, struct error *err)
{
	AUTO_FREE char *known = NULL;
	const char *name;
	const json_t *on;

	json_object_foreach((json_t *)now, name, on)
		text_append(&known, ", ", "%s", name);
	json_object_foreach((json_t *)wanted, name, on)
		if (!json_object_get(now, name))
			return error_set(err, -EOPNOTSUPP, "the driver has no flag %s; it has %s", name,
					 known ?: "none");
	return 0;
}

static int check_limits(const struct session *session, const struct ethtool_group *group,
			const json_t *changes, struct error *err)
{
	const struct ethtool_group of_limits = { group->key, group->get, .numbers = group->limits };
	json_auto_t *limits = NULL;
	const char *name;
	const json_t *value;
	int rc = group_get(session, &of_limits, &limits, err);

	if (rc < 0)
		return rc;
	json_object_foreach((json_t *)changes, name, value) {
		json_int_t wanted = json_integer_value(value), limit = json_int_at(limits, name, 0);

		if (!limit)
			return error_set(err, -EOPNOTSUPP, "%s is %lld, but the driver has no %s %s to set",
					 name, wanted, name, group->key);
		if (wanted > limit)
			return error_set(err, -ERANGE, "%s is %lld, above the driver's maximum of %lld", name,
					 wanted, limit);
	}
	return 0;
}

/* The kernel reports no count of a kind that the driver lacks, which is as good as 0. */
static json_t *differing(const json_t *wanted, const json_t *now)
{
	json_t *changes = json_object(), *value;
	const char *name;

	json_object_foreach((json_t *)wanted, name, value)
		if (json_is_integer(value) ? json_integer_value(value) != json_int_at(now, name, 0)
					   : !json_equal(value, json_object_get(now, name)))
			json_object_set(changes, name, value);
	return changes;
}

static int check_channels(const json_t *changes, const json_t *now, struct error *err)
{
	json_auto_t *then = json_copy((json_t *)now);

	json_object_update(then, (json_t *)changes);
	if (json_int_at(then, "combined", 0) || (json_int_at(then, "rx", 0) && json_int_at(then, "tx", 0)))
		return 0;
	return error_set(err, -EINVAL,
			 "the link would have no channel to receive or to send on; it needs "
			 "combined, or both rx and tx");
}

int ethtool_tune(int index, const char *key, const json_t *wanted, bool only_check, struct error *err)
{
	AUTO(session_close) struct session session = { .index = index };
	const struct ethtool_group *group = groups;
	json_auto_t *now = NULL;

	if (json_object_size(wanted) == 0)
		return 0;
	while (!text_equal(group->key, key) && group < pause_group)
		group++;

	int rc = session_open(&session, err);
	rc = rc ?: group_get(&session, group, &now, err);
	if (rc < 0)
		return rc;

	json_auto_t *changes = differing(wanted, now);
	if (json_object_size(changes) == 0)
		return 0;
	rc = group->bits ? check_flags(changes, now, err) : check_limits(&session, group, changes, err);
	if (rc == 0 && group->get == ETHTOOL_MSG_CHANNELS_GET)
		rc = check_channels(changes, now, err);
	if (rc < 0 || only_check)
		return rc;

	AUTO_FREE char *text = json_dumps(changes, 0);
	rc = group_set(&session, group, changes, NULL, err);
	return rc < 0 ? error_wrap(err, rc, "the driver refuses %s", text) : 0;
}

/* Adds to changes the kernel's features that name stands for. */
static void expand(const char *name, json_t *on, json_t *changeable, json_t *changes)
{
	bool matched = false;

	for (size_t i = 0; i < ARRAY_SIZE(aliases); i++) {
		const char *feature;
		const json_t *unused;

		if (!text_equal(name, aliases[i].brief) && !text_equal(name, aliases[i].full))
			continue;
		json_object_foreach(changeable, feature, unused)
			if (fnmatch(aliases[i].pattern, feature, 0) == 0)
				matched |= json_object_set(changes, feature, on) == 0;
		name = aliases[i].pattern;
	}
	if (!matched)
		json_object_set(changes, name, on);
}

int ethtool_set_features(int index, const json_t *features, struct error *err)
{
	AUTO(session_close) struct session session = { .index = index };
	json_auto_t *changeable = NULL, *changes = json_object(), *missed = json_object();
	AUTO_FREE char *names = NULL;
	const char *name;
	json_t *on;
	int rc = session_open(&session, err);

	rc = rc ?: group_get(&session, feature_group, &changeable, err);
	if (rc < 0)
		return rc;
	json_object_foreach((json_t *)features, name, on) {
		expand(name, on, changeable, changes);
		text_append(&names, ", ", "%s", name);
	}
	rc = group_set(&session, feature_group, changes, missed, err);
	if (rc < 0)
		return error_wrap(err, rc, "set the features %s, of those that `ethtool -k` lists", names);
	json_object_foreach(missed, name, on)
		return error_set(err, -EOPNOTSUPP, "the NIC cannot turn the feature %s %s", name,
				 json_is_true(on) ? "on" : "off");
	return 0;
}
