#include "nic/pod_setup.h"

#include <sys/param.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/ethtool.h"
#include "netlink/sysctl.h"
#include "nic/link_snapshot.h"
#include "nic/pod_link.h"
#include "nic/pod_mend.h"
#include "nic/pod_routes.h"
#include "nic/setting_steps.h"
#include "settings/layers.h"

#define IPV6_LEAST_MTU 1280

static struct netlink *route_of(const struct pod_setup *setup)
{
	return setup->nic->pod->route;
}

/* A workload that configures the link itself may also name it. Any other link's rules need the claim's name.
 */
static bool keeps_its_name(const struct pod_setup *setup)
{
	return setup->mending && setup->link->up && !text_equal(setup->link->name, setup->nic->tag) &&
	       json_array_size(setup->config->entries[IP_ADDRESSES]) == 0;
}

int pod_setup_rename(const struct claimed_nic *nic, int index, const char *name, struct error *err)
{
	int rc = link_rename(nic->pod->route, index, name, err);

	if (rc != -EBUSY) /* Before Linux 6.2, only a link that is down can be renamed. */
		return rc;
	rc = link_set_up(nic->pod->route, index, false, err);
	return rc ?: link_rename(nic->pod->route, index, name, err);
}

/* A link that keeps the workload's name answers to the claim's as an alternative name. */
static int mend_name(const struct pod_setup *setup, const char *name, struct error *err)
{
	struct netlink *route = route_of(setup);
	int index = setup->link->index;
	struct link holder;
	int rc = link_get_named(route, name, &holder, err);
	bool is_alternative = rc == 0;

	if (rc < 0 && rc != -ENODEV)
		return rc;
	if (is_alternative && holder.index != index)
		return pod_link_refuse_name(name, setup->name_field, err);
	if (keeps_its_name(setup))
		return is_alternative ? 0 : link_add_alt_name(route, index, name, err);

	rc = is_alternative ? link_remove_alt_name(route, index, name, err) : 0;
	return rc ?: pod_setup_rename(setup->nic, index, name, err);
}

static int set_name(const struct pod_setup *setup, struct error *err)
{
	const char *name = setup->config->settings->interface.name;

	if (text_equal(setup->link->name, name))
		return 0;

	int rc = setup->mending ? mend_name(setup, name, err)
				: link_rename(route_of(setup), setup->link->index, name, err);
	return rc < 0 ? error_wrap(err, rc, "set the link's name to \"%s\"", name) : 0;
}

/* A link arrives with its vf.mac. The MAC of a bond's port is the bond's to choose, unless that is the
 * claim's bond and leaves it alone. */
static int set_mac(const struct pod_setup *setup, struct error *err)
{
	const struct nic_settings *settings = setup->config->settings;
	const char *mac = settings->interface.mac ?: setup->mending ? settings->vf.mac : NULL;
	const struct link *link = setup->link;
	bool is_its_own =
		setup->bond ? layers_bond_macs(settings) == MACS_KEPT : setup->config->vrf_name != NULL;

	if (!mac || text_equal(link->mac, mac) || (link->master && !is_its_own))
		return 0;
	return link_give_mac(route_of(setup), link->index, mac, NULL, err);
}

static bool has_ipv6_address(const struct ip_config *config)
{
	const json_t *entry;
	struct ip address;
	size_t i;

	json_array_foreach(config->entries[IP_ADDRESSES], i, entry)
		if (ip_own_address(entry, &address) && address.family == AF_INET6)
			return true;
	return false;
}

/* A VLAN's MTU cannot be above that of the link beneath it. */
static bool carries_ipv6(const struct ip_config *config)
{
	const json_t *vlans = config->settings->interface.vlans, *address;
	struct ip ip;
	size_t j;

	for (size_t i = 0; i < json_array_size(vlans); i++)
		json_array_foreach(json_at(json_array_get(vlans, i), "addresses"), j, address)
			if (ip_parse(json_string_value(address) ?: "", &ip) == 0 && ip.family == AF_INET6)
				return true;
	return has_ipv6_address(config);
}

/* Where the claim gives no MTU, that is the workload's to choose, unless it leaves no room for IPv6. */
static int wanted_mtu(const struct pod_setup *setup)
{
	if (!setup->config->mtu && setup->mending && setup->link->mtu < IPV6_LEAST_MTU &&
	    carries_ipv6(setup->config))
		return setup->link->vlan_id ? IPV6_LEAST_MTU
					    : MAX(setup->nic->original->link.mtu, IPV6_LEAST_MTU);
	return setup->config->mtu;
}

static int set_mtu(const struct pod_setup *setup, struct error *err)
{
	int mtu = wanted_mtu(setup);
	int rc = mtu > 0 && mtu != setup->link->mtu
			 ? link_set_mtu(route_of(setup), setup->link->index, mtu, err)
			 : 0;

	return rc < 0 ? error_wrap(err, rc, "set the link's mtu to %d", mtu) : 0;
}

static int join_vrf(const struct pod_setup *setup, struct error *err)
{
	const struct ip_config *config = setup->config;
	struct netlink *route = route_of(setup);
	struct link vrf;

	if (!config->vrf_name)
		return 0;

	int rc = link_create_vrf(route, config->vrf_name, config->vrf_table, err);
	if (rc == 0 || rc == -EEXIST)
		rc = link_get_named(route, config->vrf_name, &vrf, err);
	if (rc == 0 && vrf.vrf_table != config->vrf_table)
		rc = error_set(err, -EEXIST,
			       "the pod has a link of that name which is no VRF with table %lld",
			       config->vrf_table);
	rc = rc ?: link_set_up(route, vrf.index, true, err);
	rc = rc ?: link_set_master(route, setup->link->index, vrf.index, err);
	return rc < 0 ? error_wrap(err, rc, "interface.vrf %s", config->vrf_name) : 0;
}

int pod_setup_ethtool(const struct pod_setup *setup, struct error *err)
{
	const json_t *features = setup->config->settings->interface.ethtool.features;

	return json_object_size(features) ? ethtool_set_features(setup->link->index, features, err) : 0;
}

/* What the kernel takes only from inside the namespace. */
static int set_from_inside(const struct pod_setup *setup, struct error *err)
{
	json_auto_t *sysctls =
		setup->mending && !setup->bare ? json_object() : json_copy(setup->config->default_sysctls);
	const char *name =
		keeps_its_name(setup) ? setup->link->name : setup->config->settings->interface.name;
	AUTO(netns_leave) int outside = netns_enter(setup->nic->pod, err);

	json_object_update(sysctls, setup->config->sysctls);

	int rc = outside < 0 ? outside : sysctl_apply(name, sysctls, err);
	return rc ?: setting_steps_set_pod_link(setup, err);
}

static int join_bond(const struct pod_setup *setup, struct error *err)
{
	const struct link *link = setup->link;

	if (!setup->bond || link->master == setup->bond)
		return 0;

	int rc = link_set_up(route_of(setup), link->index, false, err);
	rc = rc ?: link_set_master(route_of(setup), link->index, setup->bond, err);
	if (rc == -EACCES || rc == -EADDRNOTAVAIL)
		error_prefix(err,
			     "its driver refuses the bond's MAC, as for a VF that has neither vf.trust nor "
			     "one vf.mac with the other ports");
	return rc < 0 ? error_wrap(err, rc, "add the link to its bond") : 0;
}

static int set_up(const struct pod_setup *setup, struct error *err)
{
	int rc = link_set_up(route_of(setup), setup->link->index, true, err);

	return rc < 0 ? error_wrap(err, rc, "set the link up") : 0;
}

/* An address that is there may have been given a lifetime, and another route may have taken a route's place.
 */
static json_t *insistent_copy(enum ip_kind kind, const json_t *entry)
{
	json_t *copy = json_copy((json_t *)entry);

	if (kind == IP_ADDRESSES || (kind == IP_ROUTES && !json_at(entry, "behind")))
		json_object_set_new(copy, kind == IP_ROUTES ? "first" : "replace", json_true());
	return copy;
}

static int add_all(const struct pod_setup *setup, enum ip_kind kind, struct error *err)
{
	json_t *listed = setup->config->entries[kind];
	json_auto_t *entries = kind == IP_ROUTES ? routes_in_order(listed) : json_incref(listed);
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < json_array_size(entries); i++) {
		json_t *claimed = json_array_get(entries, i);
		json_auto_t *entry = setup->mending ? insistent_copy(kind, claimed) : json_incref(claimed);

		rc = kind == IP_ROUTES ? pod_routes_add(route_of(setup), setup->link->index, entry, err)
				       : ip_entry_add(route_of(setup), kind, setup->link->index, entry, err);
	}
	return rc;
}

int pod_setup_raise(const struct pod_setup *setup, struct error *err)
{
	int rc = set_name(setup, err);

	rc = rc ?: set_mac(setup, err);
	rc = rc ?: set_mtu(setup, err);
	rc = rc ?: join_vrf(setup, err);
	rc = rc ?: set_from_inside(setup, err);
	rc = rc ?: join_bond(setup, err);
	rc = rc ?: set_up(setup, err);
	return link_in_reset(route_of(setup), setup->link->index, rc, err);
}

int pod_setup_neighbors(const struct pod_setup *setup, struct error *err)
{
	return add_all(setup, IP_NEIGHBORS, err);
}

int pod_setup_addressing(const struct pod_setup *setup, struct error *err)
{
	int rc = add_all(setup, IP_ADDRESSES, err);

	if (rc == 0 && setup->mending)
		rc = pod_mend_subnet_routes(setup, err);
	rc = rc ?: add_all(setup, IP_ROUTES, err);
	rc = rc ?: add_all(setup, IP_RULES, err);
	return rc ?: pod_setup_neighbors(setup, err);
}
