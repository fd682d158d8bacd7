/* netlink/ethtool_ioctl.c against a driver with RSS contexts, which neither lab's hardware has. */
#include "tests/unit/unit.h"

#include <net/if.h>

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "netlink/ethtool_ioctl.h"

#define CONTEXTS 4
#define RULES 4

struct rss {
	uint32_t table[4];
	uint8_t key[8];
	uint32_t function; /* 0 if the context does not exist */
};

static const struct rss default_rss = { { 0, 1, 0, 1 }, "default", 1 };

static struct driver {
	struct rss rss[CONTEXTS];
	struct {
		uint32_t queue; /* 0 if there is no rule */
		uint32_t context;
	} rules[RULES];
	uint32_t udp_fields, fec;
} driver;

static int writes, read_error;

static int get_rss(struct ethtool_rxfh *request)
{
	if (request->rss_context >= CONTEXTS || !driver.rss[request->rss_context].function)
		return ENOENT;

	const struct rss *rss = &driver.rss[request->rss_context];

	if (request->indir_size)
		memcpy(request->rss_config, rss, offsetof(struct rss, function));
	request->indir_size = ARRAY_SIZE(rss->table);
	request->key_size = sizeof(rss->key);
	request->hfunc = rss->function;
	return 0;
}

static int set_rss(const struct ethtool_rxfh *request)
{
	struct rss *rss = &driver.rss[request->rss_context];
	size_t entries = request->indir_size == ETH_RXFH_INDIR_NO_CHANGE ? 0 : request->indir_size;

	if (request->indir_size == 0 && request->rss_context) {
		for (size_t i = 0; i < RULES; i++) {
			if (driver.rules[i].context == request->rss_context)
				return EBUSY;
		}
		*rss = (struct rss){ 0 };
	} else if (request->indir_size == 0) {
		memcpy(rss->table, default_rss.table, sizeof(rss->table));
	}
	memcpy(rss->table, request->rss_config, entries * sizeof(uint32_t));
	memcpy(rss->key, request->rss_config + entries, request->key_size);
	rss->function = request->hfunc ?: rss->function;
	return 0;
}

static int list_rules(struct ethtool_rxnfc *request)
{
	request->rule_cnt = 0;
	for (uint32_t i = 0; i < RULES; i++) {
		if (driver.rules[i].queue && request->cmd == ETHTOOL_GRXCLSRLALL)
			request->rule_locs[request->rule_cnt] = i;
		request->rule_cnt += driver.rules[i].queue != 0;
	}
	return 0;
}

static int answer(void *data)
{
	struct ethtool_rxnfc *flow = data;
	struct ethtool_fecparam *fec = data;

	switch (*(uint32_t *)data) {
	case ETHTOOL_GRSSH:
		return read_error ?: get_rss(data);
	case ETHTOOL_GRXCLSRLCNT:
	case ETHTOOL_GRXCLSRLALL:
		return list_rules(flow);
	case ETHTOOL_GRXCLSRULE:
		flow->fs.ring_cookie = driver.rules[flow->fs.location].queue;
		flow->rss_context = driver.rules[flow->fs.location].context;
		return 0;
	case ETHTOOL_GRXFH:
		flow->data = driver.udp_fields;
		return flow->flow_type == UDP_V4_FLOW ? 0 : EINVAL;
	case ETHTOOL_GFECPARAM:
		fec->fec = driver.fec;
		fec->active_fec = 1u << writes % 8; /* the outcome, which no one sets */
		return 0;
	case ETHTOOL_SRSSH:
		writes++;
		return set_rss(data);
	case ETHTOOL_SRXCLSRLINS:
	case ETHTOOL_SRXCLSRLDEL:
		driver.rules[flow->fs.location].queue =
			flow->cmd == ETHTOOL_SRXCLSRLINS ? flow->fs.ring_cookie : 0;
		driver.rules[flow->fs.location].context =
			flow->cmd == ETHTOOL_SRXCLSRLINS ? flow->rss_context : 0;
		break;
	case ETHTOOL_SRXFH:
		driver.udp_fields = flow->data;
		break;
	case ETHTOOL_SFECPARAM:
		driver.fec = fec->fec;
		break;
	default:
		return EOPNOTSUPP;
	}
	writes++;
	return 0;
}

/* In this program it stands in for the C library's. */
int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;

	(void)fd;
	va_start(arguments, request);
	errno = request == SIOCETHTOOL ? answer(va_arg(arguments, struct ifreq *)->ifr_data) : EOPNOTSUPP;
	va_end(arguments);
	return errno ? -1 : 0;
}

static void put_back(struct netlink *socket, const json_t *saved)
{
	struct error err;

	assert_ok(ethtool_ioctl_clear(socket, "eth0", saved, &err), err);
	assert_ok(ethtool_ioctl_restore(socket, "eth0", saved, &err), err);
}

static void what_a_pod_changed_goes_back_and_nothing_else_is_written(void **state)
{
	const struct driver host = { .rss = { { { 1, 1, 1, 0 }, "host", 1 }, default_rss },
				     .rules = { { 1, 1 }, { 2, 0 } },
				     .udp_fields = RXH_IP_SRC,
				     .fec = ETHTOOL_FEC_RS };
	const struct rss pods = { { 3, 3, 3, 3 }, "pod", 2 };
	AUTO(drop_netlink) struct netlink *socket = NULL;
	json_auto_t *saved = NULL;
	struct error err;

	(void)state;
	driver = host;
	assert_ok(netlink_open(NETLINK_ROUTE, &socket, &err), err);
	assert_ok(ethtool_ioctl_save(socket, "eth0", &saved, &err), err);
	driver = (struct driver){ .rss = { pods, pods, [3] = pods }, .rules = { [1] = { 3, 0 }, { 3, 3 } } };
	put_back(socket, saved);
	assert_memory_equal(&driver, &host, sizeof(host));

	writes = 0;
	put_back(socket, saved);
	assert_int_equal(writes, 0);
}

static void a_failed_read_does_not_pass_for_a_driver_without_rss(void **state)
{
	AUTO(drop_netlink) struct netlink *socket = NULL;
	json_auto_t *saved = NULL;
	struct error err;

	(void)state;
	read_error = EIO;
	assert_ok(netlink_open(NETLINK_ROUTE, &socket, &err), err);
	assert_int_equal(ethtool_ioctl_save(socket, "eth0", &saved, &err), -EIO);
	assert_contains(err.text, "read ethtool RSS");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_a_pod_changed_goes_back_and_nothing_else_is_written),
		cmocka_unit_test(a_failed_read_does_not_pass_for_a_driver_without_rss),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
