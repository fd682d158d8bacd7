#include "netlink/qdisc.h"

#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "netlink/fields.h"

/* A qdisc that the kernel made by itself has no handle. */
static int on_qdisc(struct nlmsghdr *reply, void *kind)
{
	const struct tcmsg *header = nlmsg_data(reply);

	if (!nlmsg_valid_hdr(reply, sizeof(*header)))
		return -EBADMSG;

	const struct nlattr *name = nlmsg_find_attr(reply, sizeof(*header), TCA_KIND);

	if (header->tcm_handle && name && nla_len(name) > 0)
		nla_strlcpy(kind, name, IFNAMSIZ);
	return 0;
}

int qdisc_find_configured(struct netlink *route, int index, char ret[IFNAMSIZ], struct error *err)
{
	static const uint32_t parents[] = { TC_H_ROOT, TC_H_INGRESS };

	*ret = '\0';
	/* A dump would list every link's. */
	for (size_t i = 0; i < ARRAY_SIZE(parents) && !*ret; i++) {
		const struct tcmsg header = { .tcm_ifindex = index, .tcm_parent = parents[i] };
		int rc = netlink_request(route,
					 netlink_message(RTM_GETQDISC, NLM_F_ECHO, &header, sizeof(header)),
					 on_qdisc, ret, err);

		/* For the placeholder of a link that is down, some kernels answer -EINVAL. */
		if (rc < 0 && rc != -ENOENT && rc != -EINVAL && rc != -EOPNOTSUPP)
			return error_wrap(err, rc, "read the link's qdiscs");
	}
	return 0;
}
