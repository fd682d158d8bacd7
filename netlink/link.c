#include "netlink/link.h"

#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/guest_links.h"
#include "netlink/link_json.h"
#include "netlink/link_kind.h"

#define FLAG_LOWER_UP 0x10000 /* IFF_LOWER_UP, whose header clashes with <net/if.h> */

struct nl_msg *link_message(int type, int flags, int index)
{
	const struct ifinfomsg header = { .ifi_index = index };

	return netlink_message(type, flags, &header, sizeof(header));
}

struct nl_msg *link_get_message(int flags, int index)
{
	struct nl_msg *request = link_message(RTM_GETLINK, flags, index);

	nla_put_u32(request, IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
	return request;
}

static void copy_text(char *to, size_t size, const struct nlattr *attribute)
{
	if (attribute && nla_len(attribute) > 0)
		nla_strlcpy(to, attribute, size);
}

static void copy_address(char to[LINK_ADDRESS_SIZE], const struct nlattr *attribute)
{
	static const char digits[] = "0123456789abcdef";
	int size = attribute && nla_len(attribute) <= LINK_ADDRESS_BYTES ? nla_len(attribute) : 0;

	for (int i = 0; i < size; i++) {
		uint8_t byte = ((const uint8_t *)nla_data(attribute))[i];

		*to++ = digits[byte >> 4];
		*to++ = digits[byte & 15];
		*to++ = i + 1 < size ? ':' : '\0';
	}
}

/* The index is one of another namespace if the link has IFLA_LINK_NETNSID. */
static int lower_of(struct nlattr **attributes, const char *kind)
{
	const struct nlattr *data = attribute_in(attributes[IFLA_LINKINFO], IFLA_INFO_DATA);

	/* For these, IFLA_LINK is the other end of a pair. */
	if (!*kind || text_equal(kind, "veth") || text_equal(kind, "netkit"))
		return 0;
	return (int)attribute_number(
		text_equal(kind, "vxlan") ? attribute_in(data, IFLA_VXLAN_LINK) : attributes[IFLA_LINK], 0);
}

bool link_parse(struct nlmsghdr *message, struct link *ret)
{
	struct nlattr *attributes[IFLA_MAX + 1];
	const struct ifinfomsg *header = nlmsg_data(message);

	/* A bridge tells of its ports in the same messages, under its own family. */
	if (nlmsg_parse(message, sizeof(*header), attributes, IFLA_MAX, NULL) < 0 ||
	    header->ifi_family != AF_UNSPEC)
		return false;

	const struct nlattr *info = attributes[IFLA_LINKINFO];

	*ret = (struct link){
		.index = header->ifi_index,
		.type = header->ifi_type,
		.up = header->ifi_flags & IFF_UP,
		.carrier = header->ifi_flags & FLAG_LOWER_UP,
		.running = header->ifi_flags & IFF_RUNNING,
		.has_alt_names = attribute_in(attributes[IFLA_PROP_LIST], IFLA_ALT_IFNAME),
		.mtu = (int)attribute_number(attributes[IFLA_MTU], 0),
		.max_mtu = (int)attribute_number(attributes[IFLA_MAX_MTU], 0),
		.master = (int)attribute_number(attributes[IFLA_MASTER], 0),
		.vrf_table = -1,
	};
	copy_text(ret->name, sizeof(ret->name), attributes[IFLA_IFNAME]);
	copy_text(ret->kind, sizeof(ret->kind), attribute_in(info, IFLA_INFO_KIND));
	copy_text(ret->parent_device, sizeof(ret->parent_device), attributes[IFLA_PARENT_DEV_NAME]);
	copy_address(ret->mac, attributes[IFLA_ADDRESS]);
	copy_address(ret->broadcast, attributes[IFLA_BROADCAST]);

	const struct nlattr *data = attribute_in(info, IFLA_INFO_DATA);

	if (text_equal(ret->kind, "vrf"))
		ret->vrf_table = attribute_number(attribute_in(data, IFLA_VRF_TABLE), 0);
	if (text_equal(ret->kind, "vlan") &&
	    attribute_number(attribute_in(data, IFLA_VLAN_PROTOCOL), 0) == htons(ETH_P_8021Q))
		ret->vlan_id = (int)attribute_number(attribute_in(data, IFLA_VLAN_ID), 0);

	int lower = lower_of(attributes, ret->kind);

	if (attributes[IFLA_LINK_NETNSID])
		ret->outside_lower = lower;
	else if (lower != ret->index)
		ret->lower = lower;
	return ret->index > 0 && *ret->name;
}

static int keep_link(struct nlmsghdr *reply, void *context)
{
	return link_parse(reply, context) ? 0 : -EBADMSG;
}

static int get(struct netlink *route, struct nl_msg *request, struct link *ret, struct error *err)
{
	struct link link = { 0 };
	int rc = netlink_read(route, request, keep_link, NULL, &link, err);

	if (rc < 0)
		return rc;
	if (!link.index)
		return error_set(err, -ENODATA, "the kernel does not report it");
	*ret = link;
	return 0;
}

int link_get(struct netlink *route, int index, struct link *ret, struct error *err)
{
	if (index <= 0)
		return error_set(err, -ENODEV, "there is no such link");
	return get(route, link_get_message(0, index), ret, err);
}

int link_get_named(struct netlink *route, const char *name, struct link *ret, struct error *err)
{
	if (!*name || strlen(name) >= LINK_NAME_SIZE)
		return error_set(err, -ENODEV, "there is no such link");

	struct nl_msg *request = link_get_message(0, 0);

	nla_put_string(request, strlen(name) < IFNAMSIZ ? IFLA_IFNAME : IFLA_ALT_IFNAME, name);
	return get(route, request, ret, err);
}

struct link_array {
	struct link *links;
	size_t count;
};

static int append_link(struct nlmsghdr *reply, void *context)
{
	struct link_array *array = context;

	return keep_link(reply, APPEND(array->links, array->count));
}

static void empty_array(void *context)
{
	struct link_array *array = context;

	free(array->links);
	*array = (struct link_array){ 0 };
}

int link_list(struct netlink *route, struct link **ret, size_t *ret_count, struct error *err)
{
	struct link_array array = { 0 };
	int rc = netlink_read(route, link_get_message(NLM_F_DUMP, 0), append_link, empty_array, &array, err);

	if (rc < 0) {
		free(array.links);
		return rc;
	}
	*ret = array.links;
	*ret_count = array.count;
	return 0;
}

int link_set_up(struct netlink *route, int index, bool up, struct error *err)
{
	const struct ifinfomsg header = { .ifi_index = index,
					  .ifi_flags = up ? IFF_UP : 0,
					  .ifi_change = IFF_UP };

	return netlink_request(route, netlink_message(RTM_SETLINK, 0, &header, sizeof(header)), NULL, NULL,
			       err);
}

static int set(struct netlink *route, int index, int attribute, const void *value, size_t size,
	       struct error *err)
{
	struct nl_msg *request = link_message(RTM_SETLINK, 0, index);

	if (nla_put(request, attribute, (int)size, value) == 0)
		return netlink_request(route, request, NULL, NULL, err);
	nlmsg_free(request);
	return error_set(err, -EMSGSIZE, "it is too large");
}

int link_set_mtu(struct netlink *route, int index, int mtu, struct error *err)
{
	return set(route, index, IFLA_MTU, &mtu, sizeof(mtu), err);
}

int link_rename(struct netlink *route, int index, const char *name, struct error *err)
{
	return set(route, index, IFLA_IFNAME, name, strlen(name) + 1, err);
}

int link_set_master(struct netlink *route, int index, int master, struct error *err)
{
	return set(route, index, IFLA_MASTER, &master, sizeof(master), err);
}

static int set_address(struct netlink *route, int index, int attribute, const char *text, struct error *err)
{
	uint8_t bytes[LINK_ADDRESS_BYTES];
	size_t size = (strlen(text) + 1) / 3;

	if (!size || size > sizeof(bytes) || hwaddr_parse(text, bytes, size) < 0)
		return error_set(err, -EINVAL, "%s is not valid",
				 attribute == IFLA_ADDRESS ? "mac" : "broadcast");
	return set(route, index, attribute, bytes, size, err);
}

int link_set_address(struct netlink *route, int index, const char *mac, struct error *err)
{
	return set_address(route, index, IFLA_ADDRESS, mac, err);
}

int link_set_broadcast(struct netlink *route, int index, const char *address, struct error *err)
{
	return set_address(route, index, IFLA_BROADCAST, address, err);
}

int link_move(struct netlink *route, int index, int netns_fd, const char *name, int new_index,
	      struct error *err)
{
	for (;; new_index = 0) {
		struct nl_msg *request = link_message(RTM_SETLINK, 0, index);

		nla_put_u32(request, IFLA_NET_NS_FD, netns_fd);
		nla_put_string(request, IFLA_IFNAME, name);
		if (new_index > 0)
			nla_put_u32(request, IFLA_NEW_IFINDEX, new_index);

		int rc = netlink_request(route, request, NULL, NULL, err);
		if (rc != -EBUSY || new_index <= 0)
			return rc;
	}
}

static int change_alt_name(struct netlink *route, int type, int index, const char *name, struct error *err)
{
	struct nl_msg *request = link_message(type, 0, index);
	struct nlattr *list = nla_nest_start(request, IFLA_PROP_LIST);

	nla_put_string(request, IFLA_ALT_IFNAME, name);
	nla_nest_end(request, list);
	return netlink_request(route, request, NULL, NULL, err);
}

int link_add_alt_name(struct netlink *route, int index, const char *name, struct error *err)
{
	return change_alt_name(route, RTM_NEWLINKPROP, index, name, err);
}

int link_remove_alt_name(struct netlink *route, int index, const char *name, struct error *err)
{
	return change_alt_name(route, RTM_DELLINKPROP, index, name, err);
}

int link_clear_alt_names(struct netlink *route, const struct link *link, struct error *err)
{
	json_auto_t *full = NULL;

	if (!link->has_alt_names)
		return 0;

	int rc = link_json_get(route, link->index, &full, err);
	return rc ?: link_remove_alt_names(route, full, NULL, err);
}

/* Beside its settings, each kind that is made here takes at most one number that it keeps for life. */
static int create(struct netlink *route, struct nl_msg *request, const char *kind, int option, unsigned value,
		  const json_t *settings, struct error *err)
{
	struct nlattr *info = nla_nest_start(request, IFLA_LINKINFO);
	int rc = 0;

	nla_put_string(request, IFLA_INFO_KIND, kind);
	if (option || json_object_size(settings)) {
		struct nlattr *data = nla_nest_start(request, IFLA_INFO_DATA);

		if (text_equal(kind, "vrf"))
			nla_put_u32(request, option, value);
		else if (option)
			nla_put_u16(request, option, value);
		rc = link_kind_write(kind, settings, request, err);
		nla_nest_end(request, data);
	}
	nla_nest_end(request, info);
	rc = rc ?: netlink_request(route, TAKE(request), NULL, NULL, err);
	nlmsg_free(request);
	if (rc == -EOPNOTSUPP)
		return error_wrap(err, rc, "the kernel cannot make this %s link; is its module there?", kind);
	return rc;
}

int link_create_child(struct netlink *route, const struct link_child *child, struct error *err)
{
	struct nl_msg *request = link_message(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, 0);

	guest_links_expect(route, child->netns_fd);
	nla_put_string(request, IFLA_IFNAME, child->name);
	nla_put_u32(request, IFLA_LINK, child->parent);
	nla_put_u32(request, IFLA_NET_NS_FD, child->netns_fd);
	if (text_equal(child->kind, "vlan"))
		return create(route, request, child->kind, IFLA_VLAN_ID, child->vlan_id, NULL, err);

	bool has_pkey = text_equal(child->kind, "ipoib") && child->pkey >= 0;
	return create(route, request, child->kind, has_pkey ? IFLA_IPOIB_PKEY : 0, child->pkey,
		      child->settings, err);
}

int link_create_vrf(struct netlink *route, const char *name, unsigned table, struct error *err)
{
	struct nl_msg *request = link_message(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, 0);

	nla_put_string(request, IFLA_IFNAME, name);
	return create(route, request, "vrf", IFLA_VRF_TABLE, table, NULL, err);
}

int link_create_vlan(struct netlink *route, const char *name, int lower, int id, struct error *err)
{
	struct nl_msg *request = link_message(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, 0);

	nla_put_string(request, IFLA_IFNAME, name);
	nla_put_u32(request, IFLA_LINK, lower);
	return create(route, request, "vlan", IFLA_VLAN_ID, id, NULL, err);
}

/* Only the kind's own module objects to an address of zeros. */
int link_check_kind(struct netlink *route, const char *kind, struct error *err)
{
	struct nl_msg *request = link_message(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, 0);

	nla_put(request, IFLA_ADDRESS, ETH_ALEN, (uint8_t[ETH_ALEN]){ 0 });

	int rc = create(route, request, kind, 0, 0, NULL, err);
	return rc == -EADDRNOTAVAIL ? 0 : rc;
}

int link_delete(struct netlink *route, int index, struct error *err)
{
	return netlink_request(route, link_message(RTM_DELLINK, 0, index), NULL, NULL, err);
}
