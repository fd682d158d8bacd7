/* The kernel's replies and events. The input's first byte picks the question, and the rest answers it. */
#include <sys/epoll.h>

#include "base/json.h"
#include "netlink/bridge_mdb.h"
#include "netlink/devconf.h"
#include "netlink/ethtool.h"
#include "netlink/ip.h"
#include "netlink/link_json.h"
#include "netlink/link_kind.h"
#include "netlink/link_table.h"
#include "netlink/monitor.h"
#include "netlink/rdma_device.h"
#include "netlink/statistics.h"
#include "netlink/vf_settings.h"
#include "tests/fuzz/fuzz.h"

#define INDEX 2

/* These four also send back what they read, as a restore does. */

static int ask_link(struct netlink *route, struct error *err)
{
	json_auto_t *link = NULL;
	int rc = link_json_get(route, INDEX, &link, err);

	rc = rc ?: link_change(route, INDEX, link_difference(link, NULL), err);
	return rc ?: link_detach_xdp(route, link, err);
}

static int ask_entries(struct netlink *route, struct error *err)
{
	int rc = 0;

	for (enum ip_kind kind = 0; rc == 0 && kind <= IP_HOST_ROUTES; kind++) {
		json_auto_t *entries = NULL;

		rc = ip_list(route, kind, INDEX, &entries, err);
		for (size_t i = 0; rc == 0 && i < json_array_size(entries); i++)
			rc = ip_entry_add(route, kind, INDEX, json_array_get(entries, i), err);
	}
	return rc;
}

static int ask_vf(struct netlink *route, struct error *err)
{
	json_auto_t *values = NULL;
	int rc = vf_read(route, INDEX, 0, &values, err);

	for (size_t i = 0; rc == 0 && i < vf_setting_count; i++) {
		if (json_at(values, vf_settings[i].keys[0]))
			rc = vf_write(route, INDEX, 0, &vf_settings[i], values, err);
	}
	return rc;
}

static int ask_ethtool(struct netlink *unused, struct error *err)
{
	json_auto_t *saved = NULL, *features = json_pack("{sb}", "gro", true);

	(void)unused;

	int rc = ethtool_save(INDEX, &saved, err);
	rc = rc ?: ethtool_restore(INDEX, saved, err);
	return rc ?: ethtool_set_features(INDEX, features, err);
}

static int ask_rdma(struct netlink *rdma, struct error *err)
{
	bool exclusive;
	int rc = rdma_is_exclusive(rdma, &exclusive, err);

	return rc ?: rdma_delete(rdma, "rxe0", err);
}

static int ask_statistics(struct netlink *route, struct error *err)
{
	return link_statistics(route, INDEX, &(struct rtnl_link_stats64){ 0 }, err);
}

/* Asks twice, as prepare and unprepare do. */
static int ask_sysctls(struct netlink *route, struct error *err)
{
	json_auto_t *saved = NULL, *now = NULL;
	int rc = devconf_save(route, INDEX, &saved, err);

	rc = rc ?: devconf_save(route, INDEX, &now, err);
	json_decref(devconf_difference(saved, now));
	return rc;
}

static int ask_use(struct netlink *route, struct error *err)
{
	return link_use_get(route, "eth0", &(struct link_use){ 0 }, err);
}

static int ask_kind(struct netlink *route, struct error *err)
{
	json_auto_t *found = NULL, *link = NULL;
	int rc = link_json_get(route, INDEX, &found, err);

	rc = rc ?: link_json_get(route, INDEX, &link, err);
	return rc ?: link_kind_restore(route, link, found, err);
}

static int ask_multicast(struct netlink *route, struct error *err)
{
	json_auto_t *port = json_object();
	int rc = bridge_mdb_save(route, INDEX, port, err);

	return rc ?: bridge_mdb_restore(route, 1, INDEX, port, err);
}

static int ask_equal_routes(struct netlink *route, struct error *err)
{
	json_auto_t *destinations = json_pack("{sb sb}", "0.0.0.0/0", true, "::/0", true), *routes = NULL;

	return ip_list_routes_to(route, destinations, &routes, err);
}

static void on_touched(void *unused, const char *name)
{
	(void)unused;
	PROMISE(name);
}

static void on_route(void *table, struct nlmsghdr *event)
{
	link_table_update(table, event, on_touched, NULL);
}

static void on_device(void *unused, const char *subsystem, const char *name)
{
	(void)unused;
	PROMISE(subsystem && name);
}

static int follow_events(struct netlink *route, struct error *err)
{
	AUTO(drop_link_table) struct link_table *table = NULL;
	AUTO_FD int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct monitor *monitor = NULL;
	int rc = link_table_load(route, &table, err);

	rc = rc ?: monitor_open(epoll, &monitor, err);
	if (rc < 0)
		return rc;
	monitor_read(monitor, &(struct monitor_handlers){ table, on_route, on_device });
	monitor_close(monitor);
	link_table_expect(table, "eth1", on_touched, NULL);
	link_table_use(table, "eth0");
	return 0;
}

int fuzz_netlink(struct bytes input, struct error *err)
{
	static int (*const questions[])(struct netlink *, struct error *) = {
		ask_link, ask_entries,   ask_vf,      ask_ethtool, ask_rdma,      ask_statistics,
		ask_use,  follow_events, ask_sysctls, ask_kind,    ask_multicast, ask_equal_routes,
	};
	AUTO(drop_netlink) struct netlink *netlink = NULL;

	if (input.size == 0)
		return error_set(err, -ENODATA, "no question");
	fuzz_kernel_says((struct bytes){ input.data + 1, input.size - 1 });

	int rc = netlink_open(NETLINK_ROUTE, &netlink, err);
	return rc ?: questions[(unsigned char)(*input.data - '0') % ARRAY_SIZE(questions)](netlink, err);
}
