#include "netlink/rdma_device.h"

#include <rdma/rdma_netlink.h>

#include "base/text.h"
#include "netlink/fields.h"

static struct nl_msg *message(int command, int flags)
{
	return netlink_message(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), flags, NULL, 0);
}

static int on_mode(struct nlmsghdr *reply, void *exclusive)
{
	*(bool *)exclusive = !attribute_number(nlmsg_find_attr(reply, 0, RDMA_NLDEV_SYS_ATTR_NETNS_MODE), 1);
	return 0;
}

int rdma_is_exclusive(struct netlink *rdma, bool *ret, struct error *err)
{
	bool exclusive = false;
	int rc = netlink_request(rdma, message(RDMA_NLDEV_CMD_SYS_GET, 0), on_mode, &exclusive, err);

	/* A kernel that does not know the question has only shared mode. */
	if (rc < 0 && rc != -EINVAL && rc != -EOPNOTSUPP)
		return error_wrap(err, rc, "read the RDMA namespace mode");
	*ret = exclusive;
	return 0;
}

static int collect_index(struct nlmsghdr *reply, const void *wanted, json_t *list)
{
	json_auto_t *name = attribute_value(nlmsg_find_attr(reply, 0, RDMA_NLDEV_ATTR_DEV_NAME), FIELD_TEXT);
	const struct nlattr *index = nlmsg_find_attr(reply, 0, RDMA_NLDEV_ATTR_DEV_INDEX);

	if (index && text_equal(json_string_value(name), wanted))
		json_array_append_new(list, json_integer(attribute_number(index, UINT32_MAX)));
	return 0;
}

static int find_index(struct netlink *rdma, const char *name, uint32_t *ret, struct error *err)
{
	json_auto_t *index = NULL;
	int rc = netlink_collect_one(rdma, message(RDMA_NLDEV_CMD_GET, NLM_F_DUMP), collect_index, name,
				     &index, err);

	if (rc == 0)
		*ret = json_integer_value(index);
	return rc == -ENODATA ? -ENODEV : rc;
}

/* Takes the request. The kernel answers EINVAL for a device that has just gone, and ENODEV also for one that
 * has not. So only the list says which it is. */
static int command_device(struct netlink *rdma, struct nl_msg *request, const char *name, struct error *err)
{
	struct error ignored;
	uint32_t index = 0;
	int rc = find_index(rdma, name, &index, err);

	if (rc < 0) {
		nlmsg_free(request);
		return rc;
	}
	nla_put_u32(request, RDMA_NLDEV_ATTR_DEV_INDEX, index);
	rc = netlink_request(rdma, request, NULL, NULL, err);
	if (rc != -EINVAL && rc != -ENODEV)
		return rc;
	return find_index(rdma, name, &index, &ignored) == -ENODEV ? -ENODEV : -EINVAL;
}

int rdma_move(struct netlink *rdma, const char *name, int netns_fd, struct error *err)
{
	struct nl_msg *request = message(RDMA_NLDEV_CMD_SET, 0);

	nla_put_u32(request, RDMA_NLDEV_NET_NS_FD, netns_fd);

	int rc = command_device(rdma, request, name, err);
	return rc < 0 ? error_wrap(err, rc, "move RDMA device %s", name) : 0;
}

int rdma_rename(struct netlink *rdma, const char *name, const char *new_name, struct error *err)
{
	struct nl_msg *request = message(RDMA_NLDEV_CMD_SET, 0);

	nla_put_string(request, RDMA_NLDEV_ATTR_DEV_NAME, new_name);

	int rc = command_device(rdma, request, name, err);
	return rc < 0 ? error_wrap(err, rc, "rename RDMA device %s to %s", name, new_name) : 0;
}

int rdma_delete(struct netlink *rdma, const char *name, struct error *err)
{
	int rc = command_device(rdma, message(RDMA_NLDEV_CMD_DELLINK, 0), name, err);

	return rc < 0 ? error_wrap(err, rc, "delete RDMA device %s", name) : 0;
}

int rdma_create(struct netlink *rdma, const char *name, const char *type, const char *ifname,
		struct error *err)
{
	struct nl_msg *request = message(RDMA_NLDEV_CMD_NEWLINK, 0);

	nla_put_string(request, RDMA_NLDEV_ATTR_DEV_NAME, name);
	nla_put_string(request, RDMA_NLDEV_ATTR_LINK_TYPE, type);
	nla_put_string(request, RDMA_NLDEV_ATTR_NDEV_NAME, ifname);

	int rc = netlink_request(rdma, request, NULL, NULL, err);
	return rc < 0 ? error_wrap(err, rc, "create RDMA device %s on %s", name, ifname) : 0;
}
