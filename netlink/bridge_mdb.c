#include "netlink/bridge_mdb.h"

#include <netinet/in.h>

#include <linux/if_bridge.h>
#include <linux/rtnetlink.h>

#include "base/address.h"
#include "base/json.h"
#include "netlink/fields.h"

enum { MDB_SET_PROTOCOL = 4 }; /* MDBE_ATTR_RTPROT, which is newer than Debian 12's headers */

/* The kernel reports these under other numbers than it takes them. */
static const struct netlink_field reported_fields[] = {
	{ "source", FIELD_IP, .attribute = MDBA_MDB_EATTR_SOURCE },
	{ "protocol", FIELD_U8, MDBA_MDB_EATTR_RTPROT, .usual = RTPROT_STATIC },
};
static const struct netlink_field taken_fields[] = {
	{ "source", FIELD_IP, .attribute = MDBE_ATTR_SOURCE },
	{ "protocol", FIELD_U8, .attribute = MDB_SET_PROTOCOL },
};
static const struct netlink_layout reported = LAYOUT(struct br_port_msg, reported_fields);
static const struct netlink_layout taken = LAYOUT(struct br_port_msg, taken_fields);

/* An MDBA_MDB_ENTRY_INFO is a struct, followed by attributes. */
static void read_entry(const struct nlattr *info, int index, json_t *list)
{
	struct br_mdb_entry head;
	int size = nla_len(info) - (int)sizeof(head);

	if (size < 0)
		return;
	nla_memcpy(&head, info, sizeof(head));
	if ((int)head.ifindex != index || head.state != MDB_PERMANENT)
		return;

	struct nlattr *attributes = (struct nlattr *)((char *)nla_data(info) + sizeof(head));
	json_auto_t *entry =
		json_pack("{s:s, s:i}", "group",
			  hwaddr_text((const uint8_t *)&head.addr, sizeof(head.addr)).text, "vlan", head.vid);

	fields_read_attributes(&reported, attributes, size, entry);
	if (nla_find(attributes, size, MDBA_MDB_EATTR_SRC_LIST))
		json_object_set_new(entry, "filtered", json_true());
	/* The bridge derives its own from the others. */
	if (json_int_at(entry, "protocol", 0) != RTPROT_KERNEL)
		json_array_append(list, entry);
}

static int collect(struct nlmsghdr *reply, const void *index, json_t *list)
{
	if (!nlmsg_valid_hdr(reply, sizeof(struct br_port_msg)))
		return -EBADMSG;

	const struct nlattr *groups = nlmsg_find_attr(reply, sizeof(struct br_port_msg), MDBA_MDB);
	struct nlattr *group, *info;
	int groups_left, left;

	if (!groups)
		return 0;
	nla_for_each_nested(group, groups, groups_left)
		nla_for_each_nested(info, group, left)
			read_entry(info, *(const int *)index, list);
	return 0;
}

int bridge_mdb_save(struct netlink *route, int index, json_t *port, struct error *err)
{
	const struct br_port_msg header = { .family = AF_BRIDGE };
	json_auto_t *entries = NULL;
	const json_t *entry;
	size_t i;
	int rc = netlink_collect(route, netlink_message(RTM_GETMDB, NLM_F_DUMP, &header, sizeof(header)),
				 collect, &index, &entries, err);

	if (json_array_size(entries))
		json_object_set(port, "mdb", entries);
	json_array_foreach(entries, i, entry)
		if (json_at(entry, "filtered"))
			json_set_text(port, "unsupported",
				      "a permanent multicast entry that has a source list");
	return rc == -EOPNOTSUPP ? 0 : rc; /* The kernel was built without snooping. */
}

static int add_entry(struct netlink *route, int bridge, int index, const json_t *entry, struct error *err)
{
	const struct br_port_msg header = { .family = AF_BRIDGE, .ifindex = bridge };
	struct br_mdb_entry head = { .ifindex = index,
				     .state = MDB_PERMANENT,
				     .vid = json_int_at(entry, "vlan", 0) };

	if (hwaddr_parse(json_text_at(entry, "group") ?: "", (uint8_t *)&head.addr, sizeof(head.addr)) < 0)
		return error_set(err, -EINVAL, "group is not valid");

	struct nl_msg *request =
		netlink_message(RTM_NEWMDB, NLM_F_CREATE | NLM_F_REPLACE, &header, sizeof(header));
	int rc = 0;

	nla_put(request, MDBA_SET_ENTRY, sizeof(head), &head);
	if (json_at(entry, "source") || json_at(entry, "protocol")) {
		struct nlattr *nest = nla_nest_start(request, MDBA_SET_ENTRY_ATTRS | NLA_F_NESTED);

		rc = fields_write(&taken, entry, request, err);
		nla_nest_end(request, nest);
	}
	rc = rc ?: netlink_request(route, TAKE(request), NULL, NULL, err);
	nlmsg_free(request);
	return rc == -EEXIST ? 0 : rc;
}

int bridge_mdb_restore(struct netlink *route, int bridge, int index, const json_t *port, struct error *err)
{
	const json_t *entry;
	size_t i;
	int rc = 0;

	json_array_foreach(json_at(port, "mdb"), i, entry)
		rc = last_failure(rc, add_entry(route, bridge, index, entry, err));
	return rc < 0 ? error_wrap(err, rc, "add the port's multicast entries") : 0;
}
