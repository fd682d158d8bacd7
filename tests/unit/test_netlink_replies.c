/* netlink/ against replies that this machine's kernel cannot give: PFs with many VFs, RDMA, and failures. */
#include "tests/unit/unit.h"

#include <linux/lwtunnel.h>
#include <linux/rtnetlink.h>
#include <pthread.h>
#include <rdma/rdma_netlink.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/json.h"
#include "netlink/cable.h"
#include "netlink/fields.h"
#include "netlink/ip.h"
#include "netlink/link_kind.h"
#include "netlink/link_table.h"
#include "netlink/rdma_device.h"
#include "netlink/vf_settings.h"
#include "nic/link_snapshot.h"

#define PF 7
#define EXCHANGES 12

/* The other end of the socket answers each request with the next reply, if any, and a verdict. */
struct kernel {
	struct netlink *netlink;
	int fd;
	pthread_t thread;
	struct {
		struct nl_msg *reply;
		size_t cut; /* bytes that are lost from its end */
		int verdict;
	} answers[EXCHANGES];
	uint32_t requests[EXCHANGES][256];
	size_t count;
};

static void *serve(void *argument)
{
	struct kernel *kernel = argument;

	while (kernel->count < EXCHANGES &&
	       recv(kernel->fd, kernel->requests[kernel->count], sizeof(kernel->requests[0]), 0) > 0) {
		const struct nlmsghdr *request = (struct nlmsghdr *)kernel->requests[kernel->count];
		__auto_type answer = &kernel->answers[kernel->count++];
		struct {
			struct nlmsghdr header;
			struct nlmsgerr body;
		} end = { { sizeof(end), NLMSG_ERROR, 0, request->nlmsg_seq, 0 },
			  { .error = answer->verdict } };

		if (answer->reply) {
			struct nlmsghdr *reply = nlmsg_hdr(answer->reply);

			reply->nlmsg_seq = request->nlmsg_seq;
			send(kernel->fd, reply, reply->nlmsg_len - answer->cut, MSG_NOSIGNAL);
		}
		if (!answer->reply || !(nlmsg_hdr(answer->reply)->nlmsg_flags & NLM_F_DUMP_INTR))
			send(kernel->fd, &end, sizeof(end), MSG_NOSIGNAL);
	}
	return NULL;
}

static int kernel_setup(void **state)
{
	struct kernel *kernel = *state = xcalloc(1, sizeof(*kernel));
	struct error err;
	int pair[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);

	int next = dup(pair[0]); /* the descriptor that the socket will get */
	close(next);
	assert_ok(netlink_open(NETLINK_ROUTE, &kernel->netlink, &err), err);
	assert_int_equal(dup2(pair[0], next), next);
	close(pair[0]);
	kernel->fd = pair[1];
	return 0;
}

static struct netlink *kernel_start(struct kernel *kernel)
{
	assert_int_equal(pthread_create(&kernel->thread, NULL, serve, kernel), 0);
	return kernel->netlink;
}

static int kernel_teardown(void **state)
{
	struct kernel *kernel = *state;

	netlink_close(kernel->netlink);
	pthread_join(kernel->thread, NULL);
	close(kernel->fd);
	for (size_t i = 0; i < EXCHANGES; i++)
		nlmsg_free(kernel->answers[i].reply);
	free(kernel);
	return 0;
}

static struct nlmsghdr *request_of(struct kernel *kernel, size_t number)
{
	assert_true(number < kernel->count);
	return (struct nlmsghdr *)kernel->requests[number];
}

static void assert_json(const json_t *actual, const char *expected)
{
	json_auto_t *parsed = json_loads(expected, 0, NULL);
	AUTO_FREE char *text = json_dumps(actual, 0);

	if (!json_equal(actual, parsed))
		fail_msg("%s is not %s", text, expected);
}

#define PUT(message, type, name, ...)                                                                        \
	nla_put(message, type, sizeof(struct name), &(struct name){ __VA_ARGS__ })

/* Each VF's VLAN is its number plus one. Padding stands for the statistics that older kernels always add. */
static struct nl_msg *pf_reply(unsigned count, size_t mac_size)
{
	static const char statistics[128];
	struct nl_msg *reply = nlmsg_alloc_size(1 << 17);

	nlmsg_put(reply, 0, 0, RTM_NEWLINK, 0, 0);
	nlmsg_append(reply, &(struct ifinfomsg){ .ifi_index = PF }, sizeof(struct ifinfomsg), NLMSG_ALIGNTO);

	struct nlattr *list = nla_reserve(reply, IFLA_VFINFO_LIST, 0);
	for (unsigned vf = 0; vf < count; vf++) {
		struct nlattr *info = nla_nest_start(reply, IFLA_VF_INFO);

		nla_put(reply, IFLA_VF_MAC, mac_size, &(struct ifla_vf_mac){ vf, { 2, 0, 0, 0, 0, vf } });
		PUT(reply, IFLA_VF_VLAN, ifla_vf_vlan, vf, vf + 1, 3);
		PUT(reply, IFLA_VF_RATE, ifla_vf_rate, vf, 10, 20);
		PUT(reply, IFLA_VF_SPOOFCHK, ifla_vf_spoofchk, vf, 1);
		PUT(reply, IFLA_VF_TRUST, ifla_vf_trust, vf, UINT32_MAX);
		PUT(reply, IFLA_VF_LINK_STATE, ifla_vf_link_state, vf, IFLA_VF_LINK_STATE_DISABLE);
		PUT(reply, IFLA_VF_IB_PORT_GUID, ifla_vf_guid, vf, 0x0200000000000007);
		nla_put(reply, IFLA_VF_IB_NODE_GUID, 4, statistics); /* too short to be read */
		nla_put(reply, IFLA_VF_STATS, sizeof(statistics), statistics);
		nla_nest_end(reply, info);
	}
	/* As in the kernel, this wraps past 64 KiB. */
	list->nla_len = (char *)nlmsg_tail(nlmsg_hdr(reply)) - (char *)list;
	nla_put_string(reply, IFLA_QDISC, "mq");
	return reply;
}

static void the_last_vf_is_read_from_replies_of_any_size(void **state)
{
	static const unsigned counts[] = { 16, 127, 252 };
	struct kernel *kernel = *state;
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
		kernel->answers[i].reply = pf_reply(counts[i], sizeof(struct ifla_vf_mac));
	assert_true(nlmsg_hdr(kernel->answers[2].reply)->nlmsg_len > UINT16_MAX);
	kernel_start(kernel);
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		AUTO_FREE char *expected =
			xasprintf("{\"mac\": \"02:00:00:00:00:%02x\", \"vlan\": %u, \"qos\": 3, "
				  "\"vlanProto\": \"802.1q\","
				  "\"minTxRateMbps\": 10, \"maxTxRateMbps\": 20, \"spoofCheck\": true,"
				  "\"linkState\": \"disable\", \"guid\": \"02:00:00:00:00:00:00:07\"}",
				  counts[i] - 1, counts[i]);
		json_auto_t *values = NULL;

		assert_ok(vf_read(kernel->netlink, PF, counts[i] - 1, &values, &err), err);
		assert_json(values, expected);
	}
}

static void the_macs_near_a_cable_include_the_last_of_many_vfs(void **state)
{
	AUTO(string_set_clear) struct string_set macs = { 0 };
	struct kernel *kernel = *state;
	struct error err;

	kernel->answers[0].reply = pf_reply(0, 0); /* the namespace's links */
	nla_put_string(kernel->answers[0].reply, IFLA_IFNAME, "pf");
	kernel->answers[1].reply = pf_reply(252, sizeof(struct ifla_vf_mac));
	assert_ok(cable_near_macs(kernel_start(kernel), PF, &macs, &err), err);
	assert_int_equal(string_set_count(&macs), 252);
	assert_true(string_set_has(&macs, "02:00:00:00:00:fb"));
}

static void a_missing_or_damaged_vf_is_an_error(void **state)
{
	struct kernel *kernel = *state;
	json_t *values = NULL;
	struct error err;

	kernel->answers[0].reply = pf_reply(16, sizeof(struct ifla_vf_mac));
	kernel->answers[1].reply = pf_reply(16, 2);
	kernel->answers[2].reply = pf_reply(16, sizeof(struct ifla_vf_mac));
	kernel->answers[2].cut = 100;
	assert_int_equal(vf_read(kernel_start(kernel), PF, 16, &values, &err), -ENODATA);
	assert_int_equal(vf_read(kernel->netlink, PF, 0, &values, &err), -ENODATA);
	assert_int_equal(vf_read(kernel->netlink, PF, 0, &values, &err), -EBADMSG);
	assert_contains(err.text, "cut short");
	assert_null(values);
}

static void emsgsize_falls_back_to_a_dump_which_is_retried(void **state)
{
	struct kernel *kernel = *state;
	json_auto_t *values = NULL;
	struct error err;

	kernel->answers[0].verdict = -EMSGSIZE;
	kernel->answers[1].reply = pf_reply(1, sizeof(struct ifla_vf_mac));
	nlmsg_hdr(kernel->answers[1].reply)->nlmsg_flags |= NLM_F_DUMP_INTR;
	kernel->answers[2].reply = pf_reply(127, sizeof(struct ifla_vf_mac));
	assert_ok(vf_read(kernel_start(kernel), PF, 99, &values, &err), err);
	assert_int_equal(json_int_at(values, "vlan", 0), 100);
	assert_false(request_of(kernel, 0)->nlmsg_flags & NLM_F_DUMP);
	assert_true(request_of(kernel, 2)->nlmsg_flags & NLM_F_DUMP);
}

static void a_setting_is_sent_alone(void **state)
{
	json_auto_t *values = json_pack("{s:s, s:b}", "guid", "02:00:00:00:00:00:00:07", "trust", true);
	const struct vf_setting *setting = vf_settings;
	struct kernel *kernel = *state;
	struct ifla_vf_guid sent;
	struct error err;

	while (strcmp(setting->keys[0], "guid") != 0)
		setting++;
	assert_ok(vf_write(kernel_start(kernel), PF, 5, setting, values, &err), err);

	const struct nlattr *list =
		nlmsg_find_attr(request_of(kernel, 0), sizeof(struct ifinfomsg), IFLA_VFINFO_LIST);
	const struct nlattr *info = attribute_in(list, IFLA_VF_INFO);

	assert_int_equal(nla_len(info), nla_total_size(sizeof(sent)));
	assert_int_equal(nla_memcpy(&sent, attribute_in(info, IFLA_VF_IB_PORT_GUID), sizeof(sent)),
			 sizeof(sent));
	assert_int_equal(sent.vf, 5);
	assert_int_equal(sent.guid, 0x0200000000000007);
}

static void a_route_with_a_damaged_hop_is_read_as_far_as_it_goes(void **state)
{
	const struct rtmsg header = { AF_INET, .rtm_protocol = RTPROT_BOOT, .rtm_type = RTN_UNICAST };
	const struct rtnexthop hops[] = { { sizeof(hops[0]), 0, 1, PF }, { 200, 0, 0, 9 } };
	struct kernel *kernel = *state;
	json_auto_t *routes = NULL;
	struct error err;

	kernel->answers[0].reply = netlink_message(RTM_NEWROUTE, 0, &header, sizeof(header));
	nla_put(kernel->answers[0].reply, RTA_MULTIPATH, sizeof(hops), hops);
	nla_put(kernel->answers[0].reply, RTA_GATEWAY, 3, hops);
	kernel->answers[1].reply = netlink_message(RTM_NEWROUTE, 0, &header, 4);
	assert_ok(ip_list(kernel_start(kernel), IP_ROUTES, PF, &routes, &err), err);
	assert_json(routes, "[{\"destination\": \"0.0.0.0/0\", \"hops\": [{\"weight\": 2}]}]");
	assert_int_equal(ip_list(kernel->netlink, IP_ROUTES, PF, &routes, &err), -EBADMSG);
}

static struct nl_msg *route_message(int type, uint8_t network)
{
	const struct rtmsg header = { AF_INET, 8, .rtm_protocol = RTPROT_BOOT, .rtm_type = RTN_UNICAST };
	struct nl_msg *message = netlink_message(type, 0, &header, sizeof(header));

	nla_put(message, RTA_DST, 4, (uint8_t[4]){ network });
	nla_put_u32(message, RTA_OIF, PF);
	return message;
}

static void a_route_that_cannot_be_added_again_says_why(void **state)
{
	struct kernel *kernel = *state;
	json_auto_t *newer = NULL, *bpf = NULL;
	struct error err;

	kernel->answers[0].reply = route_message(RTM_NEWROUTE, 10);
	nla_put_u32(kernel->answers[0].reply, 99, 1);
	kernel->answers[1].reply = route_message(RTM_NEWROUTE, 10);
	nla_put_u16(kernel->answers[1].reply, RTA_ENCAP_TYPE, LWTUNNEL_ENCAP_BPF);
	nla_put_u32(kernel->answers[1].reply, RTA_ENCAP, 4);
	assert_ok(ip_list(kernel_start(kernel), IP_HOST_ROUTES, PF, &newer, &err), err);
	assert_json(newer,
		    "[{\"destination\": \"10.0.0.0/8\", \"unsupported\": \"the netlink attribute 99\"}]");
	assert_ok(ip_list(kernel->netlink, IP_HOST_ROUTES, PF, &bpf, &err), err);
	assert_string_equal(json_text_at(json_array_get(bpf, 0), "unsupported"),
			    "an encapsulation of type 6");
}

static struct nl_msg *link_reply(void)
{
	struct nl_msg *reply = link_message(RTM_NEWLINK, 0, PF);

	nla_put_string(reply, IFLA_IFNAME, "eth0");
	return reply;
}

static json_t *vlan_link(uint32_t flags, uint32_t from, uint32_t to)
{
	struct nl_msg *reply = link_reply();
	struct nlattr *info = nla_nest_start(reply, IFLA_LINKINFO);

	nla_put_string(reply, IFLA_INFO_KIND, "vlan");

	struct nlattr *data = nla_nest_start(reply, IFLA_INFO_DATA);
	struct nlattr *map = nla_nest_start(reply, IFLA_VLAN_EGRESS_QOS);

	PUT(reply, IFLA_VLAN_QOS_MAPPING, ifla_vlan_qos_mapping, from, to);
	nla_nest_end(reply, map);
	PUT(reply, IFLA_VLAN_FLAGS, ifla_vlan_flags, flags, UINT32_MAX);
	nla_nest_end(reply, data);
	nla_nest_end(reply, info);

	json_t *link = link_json_parse(nlmsg_hdr(reply));

	nlmsg_free(reply);
	return link;
}

static void a_vlan_gets_its_flags_and_only_its_own_mappings_back(void **state)
{
	json_auto_t *found = vlan_link(1, 2, 3), *changed = vlan_link(4, 5, 6);
	const uint32_t flags[] = { 1, 5 }, mappings[][2] = { { 5, 0 }, { 2, 3 } };
	struct kernel *kernel = *state;
	struct error err;

	assert_ok(link_kind_restore(kernel_start(kernel), found, found, &err), err);
	assert_ok(link_kind_restore(kernel->netlink, changed, found, &err), err);
	assert_int_equal(kernel->count, 1);

	const struct nlattr *data =
		attribute_in(nlmsg_find_attr(request_of(kernel, 0), sizeof(struct ifinfomsg), IFLA_LINKINFO),
			     IFLA_INFO_DATA);
	const struct nlattr *map = attribute_in(data, IFLA_VLAN_EGRESS_QOS);
	int left = nla_len(map);

	assert_int_equal(nla_memcmp(attribute_in(data, IFLA_VLAN_FLAGS), flags, sizeof(flags)), 0);
	assert_int_equal(left, 2 * nla_total_size(sizeof(mappings[0])));
	assert_int_equal(nla_memcmp(nla_data(map), mappings[0], sizeof(mappings[0])), 0);
	assert_int_equal(nla_memcmp(nla_next(nla_data(map), &left), mappings[1], sizeof(mappings[1])), 0);
}

static void tell(struct link_table *table, struct nl_msg *event)
{
	link_table_update(table, nlmsg_hdr(event), NULL, NULL);
	nlmsg_free(event);
}

static void the_link_table_reads_little_and_trusts_no_failed_read(void **state)
{
	struct kernel *kernel = *state;
	AUTO(drop_link_table) struct link_table *table = NULL;
	struct error err;

	/* The load asks for links, addresses, routes and nexthops; each doubt for the link and its routes. */
	kernel->answers[0].reply = link_reply();
	kernel->answers[2].reply = route_message(RTM_NEWROUTE, 10);
	kernel->answers[4].reply = link_reply();
	kernel->answers[5].verdict = -ENOMEM;
	kernel->answers[6].reply = link_reply();
	kernel->answers[8].verdict = -ENOMEM;
	kernel->answers[9].verdict = -ENODEV;
	assert_ok(link_table_load(kernel_start(kernel), &table, &err), err);

	tell(table, route_message(RTM_NEWROUTE, 11));
	tell(table, route_message(RTM_DELROUTE, 11));
	assert_string_equal(link_table_use(table, "eth0").reason, "has a route");
	assert_int_equal(kernel->count, 4);

	tell(table, route_message(RTM_DELROUTE, 10));
	assert_true(link_table_use(table, "eth0").used);
	assert_true(link_table_in_doubt(table));
	assert_false(link_table_use(table, "eth0").used);
	assert_false(link_table_in_doubt(table));

	assert_string_equal(link_table_use(table, "eth1").reason, "could not be examined");
	assert_true(link_table_in_doubt(table));
	assert_false(link_table_use(table, "eth1").used);
	assert_false(link_table_in_doubt(table));
}

static void the_rdma_mode_is_shared_unless_the_kernel_says_otherwise(void **state)
{
	struct kernel *kernel = *state;
	struct error err;
	bool exclusive;

	for (int shared = 0; shared < 2; shared++) {
		kernel->answers[shared].reply = netlink_message(NLMSG_MIN_TYPE, 0, NULL, 0);
		nla_put_u8(kernel->answers[shared].reply, RDMA_NLDEV_SYS_ATTR_NETNS_MODE, shared);
	}
	kernel->answers[2].verdict = -EINVAL;
	kernel->answers[3].verdict = -EIO;
	kernel_start(kernel);
	for (size_t i = 0; i < 3; i++) {
		assert_ok(rdma_is_exclusive(kernel->netlink, &exclusive, &err), err);
		assert_int_equal(exclusive, i == 0);
		assert_int_equal(RDMA_NL_GET_OP(request_of(kernel, i)->nlmsg_type), RDMA_NLDEV_CMD_SYS_GET);
	}
	assert_int_equal(rdma_is_exclusive(kernel->netlink, &exclusive, &err), -EIO);
}

static void an_rdma_device_moves_by_its_index(void **state)
{
	struct kernel *kernel = *state;
	struct error err;

	for (size_t i = 0; i < 2; i++) {
		kernel->answers[i].reply = netlink_message(NLMSG_MIN_TYPE, 0, NULL, 0);
		nla_put_u32(kernel->answers[i].reply, RDMA_NLDEV_ATTR_DEV_INDEX, 12);
		nla_put_string(kernel->answers[i].reply, RDMA_NLDEV_ATTR_DEV_NAME, "mlx5_10");
	}
	assert_int_equal(rdma_move(kernel_start(kernel), "mlx5_1", 33, &err), -ENODEV);
	assert_ok(rdma_move(kernel->netlink, "mlx5_10", 33, &err), err);

	struct nlmsghdr *move = request_of(kernel, 2);
	assert_int_equal(RDMA_NL_GET_OP(move->nlmsg_type), RDMA_NLDEV_CMD_SET);
	assert_int_equal(attribute_number(nlmsg_find_attr(move, 0, RDMA_NLDEV_ATTR_DEV_INDEX), 0), 12);
	assert_int_equal(attribute_number(nlmsg_find_attr(move, 0, RDMA_NLDEV_NET_NS_FD), 0), 33);
}

static void only_the_list_says_that_an_rdma_device_has_gone(void **state)
{
	struct kernel *kernel = *state;
	struct error err;

	/* Two moves, each of a list, the request and another list. The last list is empty. */
	for (size_t i = 0; i < 4; i++) {
		if (i == 1)
			continue;
		kernel->answers[i].reply = netlink_message(NLMSG_MIN_TYPE, 0, NULL, 0);
		nla_put_u32(kernel->answers[i].reply, RDMA_NLDEV_ATTR_DEV_INDEX, 12);
		nla_put_string(kernel->answers[i].reply, RDMA_NLDEV_ATTR_DEV_NAME, "mlx5_1");
	}
	kernel->answers[1].verdict = -ENODEV;
	kernel->answers[4].verdict = -EINVAL;
	assert_int_equal(rdma_move(kernel_start(kernel), "mlx5_1", 33, &err), -EINVAL);
	assert_int_equal(rdma_move(kernel->netlink, "mlx5_1", 33, &err), -ENODEV);
}

/* Only a driver makes a master that has no kind. */
static void a_vf_that_netvsc_has_paired_cannot_leave(void **state)
{
	struct kernel *kernel = *state;
	json_auto_t *saved = json_pack("{s{ss si si}}", "link", "name", "enP1s1", "index", 8, "master", 9);
	struct error err;

	kernel->answers[0].reply = link_message(RTM_NEWLINK, 0, 9);
	nla_put_string(kernel->answers[0].reply, IFLA_IFNAME, "eth1");

	const struct link_snapshot snapshot = { .route = kernel_start(kernel), .saved = saved };
	assert_int_equal(link_snapshot_check(&snapshot, (int[]){ 8 }, 1, &err), -EBUSY);
	assert_non_null(strstr(err.text, "claim eth1, which takes it along"));
}

#define kernel_test(test) cmocka_unit_test_setup_teardown(test, kernel_setup, kernel_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(the_last_vf_is_read_from_replies_of_any_size),
		kernel_test(the_macs_near_a_cable_include_the_last_of_many_vfs),
		kernel_test(a_missing_or_damaged_vf_is_an_error),
		kernel_test(emsgsize_falls_back_to_a_dump_which_is_retried),
		kernel_test(a_setting_is_sent_alone),
		kernel_test(a_route_with_a_damaged_hop_is_read_as_far_as_it_goes),
		kernel_test(a_route_that_cannot_be_added_again_says_why),
		kernel_test(a_vlan_gets_its_flags_and_only_its_own_mappings_back),
		kernel_test(the_link_table_reads_little_and_trusts_no_failed_read),
		kernel_test(the_rdma_mode_is_shared_unless_the_kernel_says_otherwise),
		kernel_test(an_rdma_device_moves_by_its_index),
		kernel_test(only_the_list_says_that_an_rdma_device_has_gone),
		kernel_test(a_vf_that_netvsc_has_paired_cannot_leave),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
