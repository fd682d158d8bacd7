#include "nic/link_snapshot.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "netlink/devconf.h"
#include "netlink/ethtool.h"
#include "netlink/ip.h"
#include "netlink/link.h"
#include "netlink/sysctl.h"
#include "nic/ip_config.h"

static void keep_unless_empty(json_t *found, const char *key, json_t *value)
{
	if (json_array_size(value) || json_object_size(value))
		json_object_set(found, key, value);
}

/* A record holds only UTF-8. */
static void make_text(json_t *names)
{
	for (size_t i = 0; i < json_array_size(names); i++)
		json_array_set_new(names, i, json_text(json_string_value(json_array_get(names, i))));
}

int link_snapshot_take(const struct link_snapshot *snapshot, int index, struct error *err)
{
	json_auto_t *link = NULL, *devconf = NULL, *sysctls = NULL, *ethtool = NULL;
	json_t *found = snapshot->saved;

	int rc = link_json_get(snapshot->route, index, &link, err);
	if (rc < 0)
		return rc;
	json_object_set_new(found, "link", json_deep_copy(link));
	json_object_del(json_at(found, "link"), "running");
	make_text(json_at(found, "link.altNames"));
	for (enum ip_kind kind = 0; kind < IP_KIND_COUNT; kind++) {
		json_auto_t *all = NULL;
		rc = ip_list(snapshot->route, kind, link_index(link), &all, err);

		if (rc < 0 && !(kind == IP_RULES && rc == -EOPNOTSUPP))
			return rc;

		json_auto_t *own = kind == IP_RULES ? ip_config_rules_of_link(all, found) : json_incref(all);
		keep_unless_empty(found, ip_kind_key(kind), own);
	}

	rc = devconf_save(snapshot->route, link_index(link), &devconf, err)
			 ?: sysctl_save(link_name(link), &sysctls, err)
			 ?: ethtool_save(link_index(link), &ethtool, err);
	keep_unless_empty(found, "devconf", devconf);
	keep_unless_empty(found, "sysctls", sysctls);
	keep_unless_empty(found, "ethtool", ethtool);
	return rc;
}

json_t *routes_in_order(const json_t *routes)
{
	json_t *direct = json_array(), *route;
	json_auto_t *others = json_array();
	size_t i;

	json_array_foreach(routes, i, route) {
		bool indirect = json_at(route, "gateway") || json_at(route, "via") || json_at(route, "hops");

		json_array_append(indirect ? others : direct, route);
	}
	json_array_extend(direct, others);
	return direct;
}

static int set_up(const struct link_snapshot *snapshot, int index, bool up, struct error *err)
{
	return link_change(snapshot->route, index, json_pack("{s:b}", "up", up), err);
}

static int try_mac(const struct link_snapshot *snapshot, int index, const char *mac, struct error *err)
{
	json_auto_t *link = NULL;
	int rc = link_json_get(snapshot->route, index, &link, err);

	if (rc < 0 || text_equal(json_text_at(link, "mac"), mac))
		return rc;
	return link_change(snapshot->route, index, json_pack("{s:s}", "mac", mac), err);
}

int link_set_mac(struct netlink *route, int index, const char *mac, struct error *err)
{
	const struct link_snapshot *snapshot = &(struct link_snapshot){ .route = route };
	json_auto_t *link = NULL;
	int rc = link_json_get(route, index, &link, err);

	if (rc < 0)
		return rc;
	/* Only Ethernet has a MAC to set; an IPoIB address follows from the GUID. */
	if (!mac || json_at(link, "type") || try_mac(snapshot, index, mac, err) == 0)
		return 0;

	/* Some drivers take a MAC only while down. igbvf refuses any once its PF has set one, and takes that
	 * at a reset, which going down causes. */
	rc = set_up(snapshot, index, true, err);
	if (rc == 0)
		rc = set_up(snapshot, index, false, err);
	if (rc == 0)
		rc = try_mac(snapshot, index, mac, err);
	if (rc == 0 && json_true_at(link, "up"))
		rc = set_up(snapshot, index, true, err);
	return rc < 0 ? error_wrap(err, rc, "give %s the MAC %s", link_name(link), mac) : 0;
}

/* The host may have changed so that something no longer fits: a name is taken, a gateway or a master is
 * gone. No retry would cure that, and it is no reason to keep the device from its next owner. */
static int unless_outdated(int rc, const struct error *err)
{
	if (rc != -EEXIST && rc != -EINVAL && rc != -ENOENT && rc != -ENODEV && rc != -ENETUNREACH &&
	    rc != -EHOSTUNREACH && rc != -ENETDOWN && rc != -EOPNOTSUPP)
		return rc;
	log_warn("not restored: %s", err->text);
	return 0;
}

static int restore_names(const struct link_snapshot *snapshot, const json_t *link, struct error *err)
{
	const json_t *found = json_at(snapshot->saved, "link"), *item;
	struct netlink *route = snapshot->route;
	int index = link_index(link);
	int rc = link_remove_alt_names(route, link, json_at(found, "altNames"), err);
	size_t i;

	if (rc == 0 && !text_equal(link_name(link), link_name(found))) {
		rc = set_up(snapshot, index, false, err);
		if (rc == 0)
			rc = link_change(route, index, json_pack("{s:s?}", "name", link_name(found)), err);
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
	int rc = devconf_save(snapshot->route, link_index(link), &now, err)
			 ?: sysctl_defaults(link_name(link), &wanted, err);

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
	json_t *master = json_at(snapshot->saved, "link.master");

	if (!master || json_at(link, "master"))
		return 0;

	int rc = link_change(snapshot->route, link_index(link), json_pack("{s:O}", "master", master), err);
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
	if (rc == 0)
		rc = restore_sysctls(snapshot, link, err);
	if (rc == 0)
		rc = restore_master(snapshot, link, err);
	if (rc == 0 && other_state)
		rc = set_up(snapshot, index, json_true_at(found, "up"), err);
	if (rc < 0)
		return rc;
	/* A refused value is not the host's doing: the pod's RSS table may still name a queue, for one. */
	rc = ethtool_restore(index, json_at(snapshot->saved, "ethtool"), err);
	return rc == -EINVAL ? rc : unless_outdated(rc, err);
}

static int add_entries(const struct link_snapshot *snapshot, enum ip_kind kind, int index,
		       const json_t *entries, struct error *err)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		int rc = unless_outdated(ip_entry_add(snapshot->route, kind, index, entry, err), err);

		if (rc < 0)
			return rc;
	}
	return 0;
}

/* The kernel lists IPv6 addresses newest first. Each is added without duplicate detection, so that routes
 * can name it as their source at once, and then given its own flags. */
static json_t *addresses_in_order(const json_t *addresses)
{
	json_t *steps = json_array(), *entry;
	struct ip address;
	size_t i;

	json_array_foreach(addresses, i, entry) {
		if (!ip_own_address(entry, &address) || address.family == AF_INET) {
			json_array_append(steps, entry);
			continue;
		}

		json_t *quick = json_copy(entry), *exact = json_copy(entry);
		json_object_set_new(quick, "flags",
				    json_integer(json_int_at(entry, "flags", 0) | IFA_F_NODAD));
		json_object_set_new(exact, "replace", json_true());
		json_array_insert_new(steps, 0, quick);
		json_array_append_new(steps, exact);
	}
	return steps;
}

static bool comes_with_address(const json_t *route, const json_t *found)
{
	struct ip destination, address;
	const json_t *entry;
	size_t i;

	if (json_int_at(route, "protocol", 0) != RTPROT_KERNEL || !ip_at(route, "destination", &destination))
		return false;
	json_array_foreach(json_at(found, "addresses"), i, entry)
		if (ip_at(entry, "address", &address) && ip_contains(&destination, &address))
			return true;
	return false;
}

static bool array_has(const json_t *array, const json_t *value)
{
	const json_t *item;
	size_t i;

	json_array_foreach(array, i, item)
		if (json_equal(item, value))
			return true;
	return false;
}

/* Adding an address adds its subnet's route, which a policy-routed host may have deleted. */
static int remove_revived_routes(const struct link_snapshot *snapshot, int index, struct error *err)
{
	const json_t *found = snapshot->saved, *route;
	json_auto_t *routes = NULL;
	int rc = json_at(found, "addresses") ? ip_list(snapshot->route, IP_ROUTES, index, &routes, err) : 0;
	size_t i;

	json_array_foreach(routes, i, route)
		if (rc == 0 && comes_with_address(route, found) &&
		    !array_has(json_at(found, "routes"), route))
			rc = ip_entry_remove(snapshot->route, IP_ROUTES, index, route, err);
	return rc;
}

/* A link that changes namespace loses all of these, so there is nothing of the pod's to remove. */
static int restore_entries(const struct link_snapshot *snapshot, int index, struct error *err)
{
	const json_t *found = snapshot->saved;
	json_auto_t *addresses = addresses_in_order(json_at(found, "addresses"));
	json_auto_t *routes = routes_in_order(json_at(found, "routes"));
	const json_t *lists[IP_KIND_COUNT] = { addresses, routes, json_at(found, "rules"),
					       json_at(found, "neighbors") };
	int rc = 0;

	for (enum ip_kind kind = 0; rc == 0 && kind < IP_KIND_COUNT; kind++)
		rc = add_entries(snapshot, kind, index, lists[kind], err);
	return rc < 0 ? rc : remove_revived_routes(snapshot, index, err);
}

static int refresh(const struct link_snapshot *snapshot, json_t **link, struct error *err)
{
	json_auto_t *old = TAKE(*link);

	return link_json_get(snapshot->route, link_index(old), link, err);
}

int link_snapshot_restore(const struct link_snapshot *snapshot, int index, const char *mac, struct error *err)
{
	json_auto_t *link = NULL;
	int rc = link_json_get(snapshot->route, index, &link, err);

	rc = rc ?: link_set_mac(snapshot->route, index, mac, err);
	rc = rc ?: restore_names(snapshot, link, err);
	rc = rc ?: refresh(snapshot, &link, err);
	rc = rc ?: restore_settings(snapshot, link, err);
	return rc ?: restore_entries(snapshot, index, err);
}

int link_snapshot_check(const struct link_snapshot *snapshot, const int *leaving, size_t count,
			struct error *err)
{
	const json_t *route, *hop;
	size_t i, j;

	/* When one of its links leaves, the kernel deletes a whole multipath route, which only a claim that
	 * has all of those links could put back. */
	json_array_foreach(json_at(snapshot->saved, "routes"), i, route) {
		json_array_foreach(json_at(route, "hops"), j, hop) {
			size_t k = 0;

			while (k < count && leaving[k] != json_int_at(hop, "index", 0))
				k++;
			if (json_at(hop, "index") && k == count)
				return error_set(err, -EBUSY,
						 "the host's multipath route to %s also runs over a link "
						 "outside this claim, and would be lost; claim all its links "
						 "together, or give each a route of its own",
						 json_text_at(route, "destination"));
		}
	}
	return 0;
}
