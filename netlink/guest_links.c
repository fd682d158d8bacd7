#include "netlink/guest_links.h"

#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "netlink/fields.h"
#include "netlink/link.h"

struct namespace_ids {
	int *ids;
	size_t count;
};

struct guest_search {
	struct guest_found {
		struct guest_link link;
		int lower_namespace;
	} * links;
	size_t count;
};

static struct nl_msg *id_message(int type, int flags)
{
	const struct rtgenmsg header = { 0 };

	return netlink_message(type, flags, &header, sizeof(header));
}

static int id_in(struct nlmsghdr *reply, size_t header_size, int attribute)
{
	return (int)attribute_number(nlmsg_find_attr(reply, (int)header_size, attribute), UINT32_MAX);
}

static int keep_id(struct nlmsghdr *reply, void *id)
{
	*(int *)id = id_in(reply, sizeof(struct rtgenmsg), NETNSA_NSID);
	return 0;
}

static int append_id(struct nlmsghdr *reply, void *context)
{
	struct namespace_ids *list = context;

	return keep_id(reply, APPEND(list->ids, list->count));
}

static int append_guest(struct nlmsghdr *reply, void *context)
{
	struct guest_search *search = context;
	struct link link;

	if (!link_parse(reply, &link) || !link.outside_lower)
		return 0;

	struct guest_found *found = APPEND(search->links, search->count);

	found->link.lower = link.outside_lower;
	text_copy(found->link.kind, sizeof(found->link.kind), link.kind);
	found->lower_namespace = id_in(reply, sizeof(struct ifinfomsg), IFLA_LINK_NETNSID);
	return 0;
}

static int search_namespace(struct netlink *route, int id, struct guest_search *search, struct error *err)
{
	struct nl_msg *request = link_get_message(NLM_F_DUMP, 0);

	nla_put_s32(request, IFLA_TARGET_NETNSID, id);

	int rc = netlink_read(route, request, append_guest, NULL, search, err);

	/* It has ended, or is not ours to look into. */
	return rc == -EINVAL || rc == -EACCES ? 0 : rc;
}

static int own_id(struct netlink *route, int *ret, struct error *err)
{
	struct nl_msg *request = id_message(RTM_GETNSID, 0);

	nla_put_u32(request, NETNSA_PID, getpid());
	return netlink_read(route, request, keep_id, NULL, ret, err);
}

int guest_links_list(struct netlink *route, struct guest_link **ret, size_t *ret_count, struct error *err)
{
	struct namespace_ids others = { 0 };
	struct guest_search search = { 0 };
	int own = -1,
	    rc = netlink_read(route, id_message(RTM_GETNSID, NLM_F_DUMP), append_id, NULL, &others, err);

	for (size_t i = 0; rc == 0 && i < others.count; i++)
		rc = search_namespace(route, others.ids[i], &search, err);
	/* Last, since a namespace gets an ID for itself only when a reply first needs one. */
	rc = rc ?: own_id(route, &own, err);
	for (size_t i = 0; rc == 0 && i < search.count; i++) {
		if (search.links[i].lower_namespace == own)
			*APPEND(*ret, *ret_count) = search.links[i].link;
	}
	free(others.ids);
	free(search.links);
	return rc < 0 ? error_wrap(err, rc, "list the links of other namespaces") : 0;
}

void guest_links_expect(struct netlink *route, int netns_fd)
{
	struct nl_msg *request = id_message(RTM_NEWNSID, 0);
	struct error ignored;

	nla_put_u32(request, NETNSA_FD, netns_fd);
	nla_put_s32(request, NETNSA_NSID, NETNSA_NSID_NOT_ASSIGNED);
	netlink_request(route, request, NULL, NULL, &ignored);
}
