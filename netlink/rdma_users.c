#include "netlink/rdma_users.h"

#include <rdma/rdma_netlink.h>

#include "base/text.h"
#include "netlink/fields.h"

static bool has_text(const struct nlattr *attribute, const char *text)
{
	json_auto_t *value = attribute_value(attribute, FIELD_TEXT);

	return text_equal(json_string_value(value), text);
}

static int collect_contexts(struct nlmsghdr *reply, const void *name, json_t *list)
{
	const struct nlattr *summary = nlmsg_find_attr(reply, 0, RDMA_NLDEV_ATTR_RES_SUMMARY);
	struct nlattr *entry;
	int left;

	if (!summary || !has_text(nlmsg_find_attr(reply, 0, RDMA_NLDEV_ATTR_DEV_NAME), name))
		return 0;
	nla_for_each_nested(entry, summary, left) {
		const struct nlattr *count = attribute_in(entry, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_CURR);

		if (count && has_text(attribute_in(entry, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY_NAME), "ctx"))
			json_array_append_new(list, json_integer((json_int_t)nla_get_u64(count)));
	}
	return 0;
}

int rdma_count_users(struct netlink *rdma, const char *name, int *ret, struct error *err)
{
	struct nl_msg *request =
		netlink_message(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_RES_GET), NLM_F_DUMP, NULL, 0);
	json_auto_t *count = NULL;
	int rc = netlink_collect_one(rdma, request, collect_contexts, name, &count, err);

	if (rc < 0 && rc != -ENODATA)
		return error_wrap(err, rc, "count the users of RDMA device %s", name);
	*ret = (int)json_integer_value(count);
	return 0;
}
