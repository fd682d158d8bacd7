#include "nic/link_snapshot.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/workers.h"
#include "netlink/bridge_mdb.h"
#include "netlink/devconf.h"
#include "netlink/ethtool.h"
#include "netlink/ethtool_ioctl.h"
#include "netlink/link.h"
#include "netlink/link_files.h"
#include "netlink/link_filter.h"
#include "netlink/link_json.h"
#include "netlink/link_kind.h"
#include "netlink/link_port.h"
#include "netlink/sysctl.h"
#include "nic/link_snapshot_parts.h"

#define CARRIER_POLL_MS 50
#define CARRIER_POLLS 200

void snapshot_keep(const struct link_snapshot *snapshot, const char *key, json_t *value)
{
	if (json_array_size(value) || json_object_size(value))
		json_object_set(snapshot->saved, key, value);
	else
		json_object_del(snapshot->saved, key);
}

bool is_outdated(int rc)
{
	return rc == -EEXIST || rc == -EINVAL || rc == -ENOENT || rc == -ENODEV || rc == -ENETUNREACH ||
	       rc == -EHOSTUNREACH || rc == -ENETDOWN || rc == -EOPNOTSUPP;
}

int unless_outdated(int rc, const struct error *err)
{
	if (!is_outdated(rc))
		return rc;
	log_warn("not restored: %s", err->text);
	return 0;
}

int await_carrier(struct netlink *route, int index, struct error *err)
{
	for (int i = 0; i < CARRIER_POLLS; i++) {
		struct link link;
		int rc = link_get(route, index, &link, err);

		if (rc < 0 || !link.up || (link.carrier && link.running))
			return rc;
		workers_sleep(CARRIER_POLL_MS);
	}
	return 0;
}

/* A record holds only UTF-8. */
static void make_text(json_t *names)
{
	for (size_t i = 0; i < json_array_size(names); i++)
		json_array_set_new(names, i, json_text(json_string_value(json_array_get(names, i))));
}

struct link_reading {
	struct link link;
	json_t *json, *devconf, *port;
};

static void link_reading_clear(struct link_reading *reading)
{
	json_decref(reading->json);
	json_decref(reading->devconf);
	json_decref(reading->port);
}

static int on_link(struct nlmsghdr *reply, void *context)
{
	struct link_reading *reading = context;

	if (reading->json || !link_parse(reply, &reading->link))
		return -EBADMSG;
	reading->json = link_json_parse(reply);
	reading->devconf = devconf_parse(reply);
	reading->port = link_port_parse(reply);
	return 0;
}

static int save_link(const struct link_snapshot *snapshot, int index, struct link *ret, struct error *err)
{
	AUTO(link_reading_clear) struct link_reading reading = { 0 };
	int rc = netlink_read(snapshot->route, link_get_message(0, index), on_link, NULL, &reading, err);

	if (rc < 0)
		return rc;
	if (!reading.json)
		return error_set(err, -ENODATA, "the kernel does not report it");
	json_object_del(reading.json, "running");
	json_object_del(reading.json, "tsoMaxSize");
	make_text(json_at(reading.json, "altNames"));
	snapshot_keep(snapshot, "link", reading.json);
	snapshot_keep(snapshot, "devconf", reading.devconf);
	snapshot_keep(snapshot, "masterPort", reading.port);
	*ret = reading.link;
	return reading.port ? link_port_save_bridge(snapshot->route, index, reading.port, err) : 0;
}

static int take(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *sysctls = NULL, *ethtool = NULL, *steering = NULL, *files = NULL, *filter = NULL;
	struct link link;
	int rc = save_link(snapshot, index, &link, err);

	rc = rc ?: snapshot_take_entries(snapshot, index, err);
	rc = rc ?: sysctl_save(link.name, &sysctls, err);
	rc = rc ?: ethtool_save(index, &ethtool, err);
	rc = rc ?: ethtool_ioctl_save(snapshot->route, link.name, &steering, err);
	rc = rc ?: link_files_save(&link, &files, err);
	rc = rc ?: link_filter_save(snapshot->route, &link, &filter, err);
	if (rc < 0)
		return rc;
	snapshot_keep(snapshot, "sysctls", sysctls);
	snapshot_keep(snapshot, "ethtool", ethtool);
	snapshot_keep(snapshot, "filter", filter);
	/* These are kept even if empty: a record that lacks one was written without looking. */
	json_object_set(snapshot->saved, "ethtoolIoctl", steering);
	json_object_set(snapshot->saved, "files", files);
	return 0;
}

int link_snapshot_take(const struct link_snapshot *snapshot, int index, struct error *err)
{
	int rc;

	do
		rc = link_in_reset(snapshot->route, index, take(snapshot, index, err), err);
	while (link_retry(rc, snapshot->patience, err));
	return rc;
}

static int restore_names(const struct link_snapshot *snapshot, const json_t *link, struct error *err)
{
	const json_t *found = json_at(snapshot->saved, "link"), *item;
	struct netlink *route = snapshot->route;
	int index = link_index(link);
	int rc = link_remove_alt_names(route, link, json_at(found, "altNames"), err);
	size_t i;

	if (rc == 0 && !text_equal(link_name(link), link_name(found))) {
		rc = link_set_up(route, index, false, err);
		rc = rc ?: link_rename(route, index, link_name(found) ?: "", err);
		if (rc < 0)
			rc = unless_outdated(
				error_wrap(err, rc, "rename %s to %s", link_name(link), link_name(found)),
				err);
	}
	json_array_foreach(json_at(found, "altNames"), i, item) {
		const char *name = json_string_value(item);

		if (rc < 0 || !name || json_array_has_text(json_at(link, "altNames"), name))
			continue;
		rc = link_add_alt_name(route, index, name, err);
		if (rc < 0)
			rc = unless_outdated(error_wrap(err, rc, "add the alternative name %s", name), err);
	}
	return rc;
}

static int restore_sysctls(const struct link_snapshot *snapshot, const json_t *link, struct error *err)
{
	json_auto_t *now = NULL, *wanted = NULL;
	const char *key;
	json_t *value;
	int rc = devconf_save(snapshot->route, link_index(link), &now, err);

	rc = rc ?: sysctl_defaults(link_name(link), &wanted, err);
	if (rc < 0)
		return rc;
	json_object_update_new(wanted, devconf_difference(json_at(snapshot->saved, "devconf"), now));
	json_object_update(wanted, json_at(snapshot->saved, "sysctls"));
	json_object_foreach(wanted, key, value) {
		json_auto_t *one = json_pack("{s:O}", key, value);

		rc = unless_outdated(sysctl_apply(link_name(link), one, err), err);
		if (rc < 0)
			return rc;
	}
	return 0;
}

static int restore_master(const struct link_snapshot *snapshot, const json_t *link, struct error *err)
{
	int master = json_int_at(snapshot->saved, "link.master", 0), index = link_index(link);
	const json_t *port = json_at(snapshot->saved, "masterPort");
	int rc = 0;

	if (master && !json_at(link, "master"))
		rc = link_set_master(snapshot->route, index, master, err);
	if (rc == 0 && port && json_int_at(link, "master", master) == master)
		rc = link_port_restore(snapshot->route, index, port, err);
	return rc < 0 ? unless_outdated(error_wrap(err, rc, "return the link to its master"), err) : 0;
}

static int restore_settings(const struct link_snapshot *snapshot, const json_t *link, struct error *err)
{
	const json_t *found = json_at(snapshot->saved, "link");
	json_auto_t *changes = link_difference(found, link);
	int index = link_index(link), rc = 0;
	bool other_state = json_object_del(changes, "up") == 0;

	/* InfiniBand's broadcast address is the subnet manager's to choose. */
	if (json_at(link, "type"))
		json_object_del(changes, "broadcast");
	if (json_at(link, "xdp") && !json_at(found, "xdp"))
		rc = link_detach_xdp(snapshot->route, link, err);
	if (rc == 0 && json_object_size(changes))
		rc = link_change(snapshot->route, index, json_incref(changes), err);
	rc = rc ?: restore_sysctls(snapshot, link, err);
	rc = rc ?: restore_master(snapshot, link, err);
	if (rc == 0 && other_state)
		rc = link_set_up(snapshot->route, index, json_true_at(found, "up"), err);
	return rc;
}

/* A refused value is not the host's doing, and must not reach the next owner. Nor must one that a detached
 * link could not be asked for. */
static int unless_unsupported(int rc, const struct error *err)
{
	return rc == -EINVAL || rc == -ENODEV ? rc : unless_outdated(rc, err);
}

/* Flow rules and RSS tables name queues, and so stand in the way of fewer channels. The queues' own settings
 * can follow only when the queues are back. */
static int restore_driver(const struct link_snapshot *snapshot, int index, struct error *err)
{
	const json_t *steering = json_at(snapshot->saved, "ethtoolIoctl");
	const json_t *files = json_at(snapshot->saved, "files"), *filter = json_at(snapshot->saved, "filter");
	struct netlink *route = snapshot->route;
	struct link link;
	int rc = link_get(route, index, &link, err);

	if (rc == 0 && steering)
		rc = unless_unsupported(ethtool_ioctl_clear(route, link.name, steering, err), err);
	rc = rc ?: unless_unsupported(ethtool_restore(index, json_at(snapshot->saved, "ethtool"), err), err);
	if (rc == 0 && steering)
		rc = unless_unsupported(ethtool_ioctl_restore(route, link.name, steering, err), err);
	if (rc == 0 && files)
		rc = unless_outdated(link_files_restore(&link, files, err), err);
	return rc ?: unless_outdated(link_filter_restore(route, index, filter, err), err);
}

/* i40e, ixgbe and igb report what was negotiated, which is nothing until there is a carrier. Writing it would
 * start the negotiation anew. */
static int restore_pause(const struct link_snapshot *snapshot, int index, struct error *err)
{
	const json_t *saved = json_at(snapshot->saved, "ethtool");
	struct link link;
	int rc = ethtool_pause_differs(index, saved, err);

	if (rc <= 0)
		return rc;
	while ((rc = link_get(snapshot->route, index, &link, err)) == 0 && link.up && !link.carrier &&
	       patience_pause(snapshot->patience, CARRIER_POLL_MS))
		;
	return rc ?: unless_unsupported(ethtool_restore_pause(index, saved, err), err);
}

/* The kernel would undo or refuse these before the link has its carrier. */
static int restore_with_carrier(const struct link_snapshot *snapshot, const json_t *link, struct error *err)
{
	const json_t *saved = snapshot->saved, *port = json_at(saved, "masterPort");
	long mtu = devconf_ipv6_mtu(json_at(saved, "devconf"));
	bool own_mtu = mtu && mtu != json_int_at(saved, "link.mtu", 0);
	int index = link_index(link), master = json_int_at(saved, "link.master", 0);

	if (!own_mtu && !json_at(port, "mdb"))
		return 0;

	json_auto_t *sysctl = json_pack("{s:o}", "net.ipv6.conf.IFNAME.mtu", json_sprintf("%ld", mtu));
	int rc = await_carrier(snapshot->route, index, err);

	if (rc == 0 && own_mtu)
		rc = unless_outdated(sysctl_apply(link_name(link), sysctl, err), err);
	return rc ?: unless_outdated(bridge_mdb_restore(snapshot->route, master, index, port, err), err);
}

static int restore(const struct link_snapshot *snapshot, int index, const char *mac, struct error *err)
{
	const json_t *found = json_at(snapshot->saved, "link");
	json_auto_t *link = NULL, *renamed = NULL;
	int rc = link_json_get(snapshot->route, index, &link, err);

	rc = rc ?: link_give_mac(snapshot->route, index, mac, NULL, err);
	rc = rc ?: restore_names(snapshot, link, err);
	/* An IPoIB link's mode limits and changes its MTU. */
	rc = rc ?: unless_unsupported(link_kind_restore(snapshot->route, link, found, err), err);
	rc = rc ?: link_json_get(snapshot->route, index, &renamed, err);
	rc = rc ?: restore_settings(snapshot, renamed, err);
	rc = rc ?: restore_driver(snapshot, index, err);
	rc = rc ?: restore_pause(snapshot, index, err);
	rc = rc ?: restore_with_carrier(snapshot, renamed, err);
	return rc ?: snapshot_restore_entries(snapshot, index, err);
}

/* Each step changes only what differs, so after a reset they simply begin again. */
int link_snapshot_restore(const struct link_snapshot *snapshot, int index, const char *mac, struct error *err)
{
	int rc;

	do
		rc = link_in_reset(snapshot->route, index, restore(snapshot, index, mac, err), err);
	while (link_retry(rc, snapshot->patience, err));
	return rc;
}
