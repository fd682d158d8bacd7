#include "netlink/link_filter.h"

#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <string.h>

#include "base/address.h"
#include "base/json.h"
#include "base/text.h"
#include "netlink/fields.h"

#define GROUPS_FILE "/proc/thread-self/net/dev_mcast"
#define GROUPS_FILE_LIMIT (64 << 20)

static int collect(struct nlmsghdr *reply, const void *index, json_t *list)
{
	const struct ndmsg *header = nlmsg_data(reply);

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	const struct nlattr *address = nlmsg_find_attr(reply, sizeof(*header), NDA_LLADDR);

	/* A VXLAN link lists its peers in the same way, with a destination. */
	if (header->ndm_ifindex == *(const int *)index && header->ndm_flags & NTF_SELF && address &&
	    nla_len(address) == ETH_ALEN && !nlmsg_find_attr(reply, sizeof(*header), NDA_DST))
		json_array_append_new(list, attribute_value(address, FIELD_BYTES));
	return 0;
}

/* The groups that IP joins on every link: all nodes, all routers, and solicited nodes. */
static bool is_usual_group(const char *mac)
{
	return text_equal(mac, "01:00:5e:00:00:01") || text_equal(mac, "33:33:00:00:00:01") ||
	       text_equal(mac, "33:33:00:00:00:02") || text_starts_with(mac, "33:33:ff:");
}

/* A line is "index name users static address". */
static bool is_static_group(const char *groups, int index, const uint8_t mac[ETH_ALEN])
{
	char ending[32];

	snprintf(ending, sizeof(ending), " 1     %02x%02x%02x%02x%02x%02x\n", mac[0], mac[1], mac[2], mac[3],
		 mac[4], mac[5]);
	for (const char *at = groups; (at = strstr(at, ending)); at++) {
		const char *before = memrchr(groups, '\n', at - groups);

		if (strtol(before ? before + 1 : groups, NULL, 10) == index)
			return true;
	}
	return false;
}

int link_filter_save(struct netlink *route, const struct link *link, json_t **ret, struct error *err)
{
	const struct ndmsg header = { .ndm_family = AF_BRIDGE, .ndm_ifindex = link->index };
	json_auto_t *all = NULL, *added = json_array();
	AUTO_FREE char *groups = NULL;
	json_t *item;
	size_t i;
	int rc = 0;

	if (link->type == ARPHRD_ETHER)
		rc = netlink_collect(route,
				     netlink_message(RTM_GETNEIGH, NLM_F_DUMP, &header, sizeof(header)),
				     collect, &link->index, &all, err);
	json_array_foreach(all, i, item) {
		uint8_t mac[ETH_ALEN];

		if (is_usual_group(json_string_value(item)) ||
		    hwaddr_parse(json_string_value(item), mac, sizeof(mac)) < 0)
			continue;
		/* Only this file tells who asked for a group. It lists every link's, so it is read only now.
		 */
		if (rc == 0 && mac[0] & 1 && !groups)
			rc = file_read(GROUPS_FILE, GROUPS_FILE_LIMIT, &groups, NULL, err);
		if (rc == 0 && (!(mac[0] & 1) || is_static_group(groups, link->index, mac)))
			json_array_append(added, item);
	}
	if (rc < 0)
		return error_wrap(err, rc, "list the link's hardware addresses");
	*ret = TAKE(added);
	return 0;
}

static int add(struct netlink *route, int index, const char *text, struct error *err)
{
	const struct ndmsg header = { AF_BRIDGE, .ndm_ifindex = index, .ndm_state = NUD_PERMANENT,
				      .ndm_flags = NTF_SELF };
	uint8_t mac[ETH_ALEN];

	if (!text || hwaddr_parse(text, mac, sizeof(mac)) < 0)
		return error_set(err, -EINVAL, "a saved hardware address is not valid");

	struct nl_msg *request =
		netlink_message(RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_EXCL, &header, sizeof(header));
	nla_put(request, NDA_LLADDR, sizeof(mac), mac);

	int rc = netlink_request(route, request, NULL, NULL, err);
	return rc < 0 && rc != -EEXIST ? error_wrap(err, rc, "add the hardware address %s", text) : 0;
}

int link_filter_restore(struct netlink *route, int index, const json_t *saved, struct error *err)
{
	const json_t *item;
	size_t i;
	int rc = 0;

	/* A refusal does not stop the others. */
	json_array_foreach(saved, i, item)
		rc = last_failure(rc, add(route, index, json_string_value(item), err));
	return rc;
}
