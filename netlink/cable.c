#include "netlink/cable.h"

#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include "base/json.h"
#include "netlink/link.h"
#include "netlink/vf_settings.h"

static int on_changes(struct nlmsghdr *reply, void *count)
{
	const struct nlattr *found =
		nlmsg_valid_hdr(reply, sizeof(struct ifinfomsg))
			? nlmsg_find_attr(reply, sizeof(struct ifinfomsg), IFLA_CARRIER_CHANGES)
			: NULL;

	return nla_memcpy(count, found, sizeof(uint32_t)) == sizeof(uint32_t) ? 0 : -ENODATA;
}

int cable_changes(struct netlink *route, int index, uint32_t *ret, struct error *err)
{
	return netlink_read(route, link_get_message(0, index), on_changes, NULL, ret, err);
}

int cable_near_macs(struct netlink *route, int index, struct string_set *macs, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	json_auto_t *vfs = NULL;
	size_t count = 0;
	int rc = link_list(route, &links, &count, err);

	if (rc < 0)
		return rc;
	for (size_t i = 0; i < count; i++) {
		if (*links[i].mac)
			string_set_add(macs, links[i].mac);
	}

	rc = vf_read_all(route, index, &vfs, err);
	for (size_t i = 0; i < json_array_size(vfs); i++)
		string_set_add(macs, json_text_at(json_array_get(vfs, i), "mac"));
	return rc;
}
