#include "nic/pod_lease.h"

#include <linux/ipv6.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "netlink/autoconf.h"
#include "netlink/sysctl.h"
#include "nic/dhcp_client.h"
#include "nic/find_link.h"
#include "nic/pod_announce.h"
#include "nic/pod_routes.h"
#include "settings/layers.h"

/* A few routes wider than this make a default route in all but name, so they go where the gateway does. */
#define SHORTEST_ROUTE 8

bool nic_has_lease(const struct record_device *device)
{
	return (device->settings.interface.dhcp || device->settings.interface.slaac) &&
	       nic_mode_brings_link(nic_mode_of(device));
}

int pod_lease_inspect(const struct claimed_nic *nic, struct error *err)
{
	if (nic->settings->interface.dhcp && nic->device->facts.link_type == SYSFS_LINK_INFINIBAND)
		return error_set(
			err, -EINVAL,
			"interface.dhcp does not work on InfiniBand (IPoIB); use a pool or addresses");
	if (nic_has_lease(nic->device) &&
	    text_starts_with(json_text_at(nic->settings->interface.child, "mode") ?: "", "l3"))
		return error_set(err, -EINVAL,
				 "interface.dhcp and slaac need broadcasts, which an ipvlan gets only in the "
				 "mode l2; use that, a pool or addresses");
	return 0;
}

/* Whether one of the texts is an address of near's family, and with in_subnet, has near in its subnet. */
static bool has_address(const json_t *texts, const struct ip *near, bool in_subnet)
{
	struct ip address;

	for (size_t i = 0; i < setting_count(texts); i++)
		if (ip_parse(setting_text(texts, i) ?: "", &address) == 0 && address.family == near->family &&
		    (!in_subnet || ip_contains(&address, near)))
			return true;
	return false;
}

/* The kernel refuses a route whose gateway is on no subnet of the link. */
static bool must_wait(const json_t *route, const struct nic_settings *settings, const struct lease *lease)
{
	const json_t *written = settings->interface.addresses;
	struct ip destination, gateway;

	if (!ip_at(route, "destination", &destination))
		return false;
	if (destination.family == AF_INET ? !settings->interface.dhcp || dhcp_lease_is_held(&lease->dhcp)
					  : !settings->interface.slaac || lease->slaac.addresses)
		return false;
	if (ip_at(route, "gateway", &gateway) && !text_starts_with(ip_text(&gateway).text, "fe80:"))
		return !has_address(written, &gateway, true);
	return !has_address(written, &destination, false);
}

static void add_gateway(json_t *gateways, const char *text)
{
	struct ip gateway;

	if (text && ip_parse(text, &gateway) == 0 && !has_address(gateways, &gateway, false))
		json_array_append_new(gateways, json_string(text));
}

static void add_dhcp(json_t *interface, const struct dhcp_lease *lease, int index)
{
	json_t *routes = json_ensure_array(interface, "routes"), *route;
	struct ip subnet;
	size_t i;

	/* Or else a reverse path filter would keep the next offer from a UDP socket. */
	if (lease->lost && ip_parse(lease->address ?: "", &subnet) == 0) {
		subnet = ip_network(&subnet);
		json_array_append_new(routes, json_pack("{ss}", "destination", ip_cidr(&subnet).text));
	}
	if (!dhcp_lease_is_held(lease))
		return;
	json_array_append_new(json_ensure_array(interface, "addresses"), json_string(lease->address));
	add_gateway(json_at(interface, "poolGateway"), lease->gateway);
	json_array_foreach(lease->routes, i, route) {
		json_auto_t *copy = json_copy(route);

		if (ip_at(route, "destination", &subnet) && subnet.prefix < SHORTEST_ROUTE &&
		    !json_at(interface, "vrf")) {
			if (!index)
				continue;
			json_object_set_new(copy, "table",
					    json_integer(IP_CONFIG_TABLE_BASE + (json_int_t)index));
		}
		json_array_append(routes, copy);
	}
}

static bool leads_through_router(const json_t *route)
{
	return text_equal(json_text_at(route, "gateway"), "dhcp");
}

/* The routes with gateway: dhcp, which are there only while a lease names a router. */
static void add_router_routes(json_t *routes, const struct nic_settings *claimed,
			      const struct dhcp_lease *lease)
{
	json_t *route;
	size_t i;

	if (!dhcp_lease_is_held(lease) || !lease->gateway)
		return;
	json_array_foreach(claimed->interface.routes, i, route) {
		if (!leads_through_router(route))
			continue;

		json_t *copy = json_copy(route);
		json_set_text(copy, "gateway", lease->gateway);
		json_array_append_new(routes, copy);
	}
}

/* What the claim itself says still holds. */
static void add_sysctl(json_t *interface, const char *key, const char *value)
{
	json_object_update_missing_new(json_ensure_object(interface, "sysctls"),
				       json_pack("{ss}", key, value));
}

/* The pod's defaults are the host's, and may be anything. */
static void add_slaac(json_t *interface, const struct lease *lease)
{
	static const char *const sysctls[][2] = {
		{ "net.ipv6.conf.IFNAME.accept_ra", "2" }, /* even while the pod forwards */
		{ "net.ipv6.conf.IFNAME.accept_ra_pinfo", "1" },
		{ "net.ipv6.conf.IFNAME.autoconf", "1" },
		{ "net.ipv6.conf.IFNAME.use_tempaddr", "0" },
		{ "net.ipv6.conf.IFNAME.addr_gen_mode", "0" },         /* from the MAC */
		{ "net.ipv6.conf.IFNAME.router_solicitations", "-1" }, /* With 0 it can have no token. */
		{ "net.ipv6.conf.IFNAME.disable_ipv6", "0" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(sysctls); i++)
		add_sysctl(interface, sysctls[i][0], sysctls[i][1]);
	if (!lease->slaac.addresses)
		return;
	json_array_extend(json_ensure_array(interface, "addresses"), lease->slaac.addresses);
	add_gateway(json_at(interface, "poolGateway"), lease->slaac.stand_in ?: lease->slaac.router);
}

struct nic_settings pod_lease_settings(const struct record_device *device, const struct lease *lease,
				       const struct link *link)
{
	const struct nic_settings *claimed = &device->settings;
	json_auto_t *json = json_deep_copy(claimed->json);
	json_t *interface = json_at(json, "interface"), *routes = json_array(), *gateways = json_array();
	struct nic_settings settings;
	json_t *route;
	size_t i;

	json_array_foreach(claimed->interface.routes, i, route)
		if (!leads_through_router(route) && !must_wait(route, claimed, lease))
			json_array_append(routes, route);
	for (i = 0; i < setting_count(claimed->pool_gateway); i++)
		json_array_append_new(gateways, json_string(setting_text(claimed->pool_gateway, i)));
	json_object_set_new(interface, "routes", routes);
	json_object_set_new(interface, "poolGateway", gateways);
	add_dhcp(interface, &lease->dhcp, link->index);
	add_router_routes(routes, claimed, &lease->dhcp);

	/* Below that MTU a link has no IPv6, and none of its sysctls. A container may have set it. */
	bool is_narrow = (claimed->interface.mtu > 0 ? claimed->interface.mtu : link->mtu) < IPV6_MIN_MTU;
	if (claimed->interface.slaac && is_narrow)
		json_object_set_new(interface, "mtu",
				    json_integer(MAX(device->original.link.mtu, IPV6_MIN_MTU)));
	/* A network that has a DHCP server often advertises a router too. */
	if (claimed->interface.slaac || (!is_narrow && file_exists("/proc/sys/net/ipv6")))
		add_sysctl(interface, "net.ipv6.conf.IFNAME.accept_ra_defrtr", "0");
	if (claimed->interface.slaac)
		add_slaac(interface, lease);
	nic_settings_read(&settings, json);
	return settings;
}

/* What the link is to have with a lease. The config points to the settings, so this must not move. */
struct leased_link {
	struct nic_settings settings;
	struct ip_config config;
	json_t *described; /* all its addresses, as the attach state has them */
};

static void leased_link_clear(struct leased_link *leased)
{
	ip_config_clear(&leased->config);
	nic_settings_clear(&leased->settings);
	json_decref(leased->described);
}

static void leased_link_make(const struct claimed_nic *nic, const struct link *link,
			     const struct lease *lease, struct leased_link *ret)
{
	ret->settings = pod_lease_settings(nic->device, lease, link);
	if (ret->settings.interface.bond) {
		AUTO(nic_settings_clear) struct nic_settings device = ret->settings;

		ret->settings = layers_bond(&device);
	}
	ret->config = ip_config_make(&ret->settings, nic->original, link->index);

	/* SLAAC's addresses are the kernel's to add, and to let expire. */
	json_t *addresses = ret->config.entries[IP_ADDRESSES];
	ret->described = ip_config_global_addresses(addresses);
	for (size_t i = json_array_size(addresses); i-- > 0;)
		if (json_array_has_text(lease->slaac.addresses,
					json_text_at(json_array_get(addresses, i), "address")))
			json_array_remove(addresses, i);
}

void pod_lease_preview(const struct claimed_nic *nic, const struct link *link, const struct lease *lease,
		       json_t **ret_addresses, json_t **ret_routes)
{
	AUTO(leased_link_clear) struct leased_link leased = { 0 };

	leased_link_make(nic, link, lease, &leased);
	*ret_addresses = TAKE(leased.described);
	*ret_routes = json_incref(leased.config.entries[IP_ROUTES]);
}

/* Where entry stands in the list, or -1. */
static int position_in(const json_t *list, const json_t *entry)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (json_equal(json_array_get(list, i), entry))
			return (int)i;
	return -1;
}

static bool are_same(const json_t *a, const json_t *b)
{
	return a == b || json_equal(a, b);
}

int pod_lease_note(const struct claimed_nic *nic, const struct link *link, const struct lease *before,
		   struct lease *lease, struct error *err)
{
	AUTO(leased_link_clear) struct leased_link old = { 0 };
	AUTO(leased_link_clear) struct leased_link new = { 0 };
	json_auto_t *stale = json_deep_copy(before->stale) ?: json_object();
	json_t *entry;
	size_t i;

	leased_link_make(nic, link, before, &old);
	leased_link_make(nic, link, lease, &new);
	lease->unsettled = before->unsettled || !are_same(old.described, new.described) ||
			   before->dhcp.unheard != lease->dhcp.unheard;
	for (enum ip_kind kind = 0; kind < IP_KIND_COUNT; kind++) {
		const char *key = ip_kind_key(kind);

		lease->unsettled |= !json_equal(old.config.entries[kind], new.config.entries[kind]);
		json_array_foreach(old.config.entries[kind], i, entry)
			if (position_in(new.config.entries[kind], entry) < 0 &&
			    position_in(json_at(stale, key), entry) < 0)
				json_array_append(json_ensure_array(stale, key), entry);
	}
	json_decref(lease->stale);
	lease->stale = json_object_size(stale) ? TAKE(stale) : NULL;
	return lease_save(nic->record, nic->device, lease, err);
}

static int remove_stale(const struct claimed_nic *nic, const struct link *link, const json_t *stale,
			struct error *err)
{
	const json_t *entry;
	size_t i;
	int rc = 0;

	for (int kind = IP_KIND_COUNT; kind-- > 0;)
		json_array_foreach(json_at(stale, ip_kind_key(kind)), i, entry)
			rc = rc ?: ip_entry_remove(nic->pod->route, kind, link->index, entry, err);
	return rc;
}

/* Rules outlast their link, so the attach state has them before the kernel does. */
static int note_rules(struct claimed_nic *nic, const json_t *stale, const json_t *wanted, struct error *err)
{
	json_t *rules = json_array(), *rule;
	size_t i;

	json_array_foreach(nic->state.rules, i, rule)
		if (position_in(json_at(stale, ip_kind_key(IP_RULES)), rule) < 0)
			json_array_append(rules, rule);
	json_array_foreach(wanted, i, rule)
		if (position_in(rules, rule) < 0)
			json_array_append(rules, rule);
	json_decref(nic->state.rules);
	nic->state.rules = rules;
	return nic_save_state(nic, err);
}

/* Those that go with an address, which the link did not have when it was raised. */
static int set_sysctls(const struct pod_setup *setup, struct error *err)
{
	json_auto_t *sysctls = json_copy(setup->config->default_sysctls);
	AUTO(netns_leave) int outside = netns_enter(setup->nic->pod, err);

	json_object_update(sysctls, setup->config->sysctls);
	return outside < 0 ? outside : sysctl_apply(setup->link->name, sysctls, err);
}

/* Only that address, and in the way that leaves the link's GIDs alone. */
static int announce(struct pod_setup setup, const char *address, struct error *err)
{
	json_auto_t *addresses = json_pack("[{ss}]", "address", address);
	struct ip_config config = *setup.config;

	config.entries[IP_ADDRESSES] = addresses;
	setup.config = &config;
	return pod_announce(&setup, true, err);
}

int pod_lease_apply(struct claimed_nic *nic, const struct link *link, struct lease *lease, bool mending,
		    struct error *err)
{
	AUTO(leased_link_clear) struct leased_link leased = { 0 };
	const struct pod_setup setup = { nic, &leased.config, link, .mending = mending };
	struct error cause;

	leased_link_make(nic, link, lease, &leased);

	bool changes = !are_same(nic->state.seen.addresses, leased.described);
	int rc = remove_stale(nic, link, lease->stale, err);
	rc = rc ?: pod_routes_plan(nic, &leased.config, err);
	rc = rc ?: note_rules(nic, lease->stale, leased.config.entries[IP_RULES], err);
	if (rc == 0 && changes && dhcp_lease_is_held(&lease->dhcp))
		rc = set_sysctls(&setup, err);
	if (rc < 0)
		return rc;
	json_decref(TAKE(lease->stale));

	int added = pod_setup_addressing(&setup, &cause);
	if (added == 0 && changes && dhcp_lease_is_held(&lease->dhcp) && link->running)
		added = announce(setup, lease->dhcp.address, &cause);
	/* An address that has gone must leave the status even if the kernel refuses a route. */
	if (changes) {
		json_decref(nic->state.seen.addresses);
		nic->state.seen.addresses = TAKE(leased.described);
		nic->state.seen.gid_index = -1;
	}
	rc = nic_save_state(nic, err);
	return added < 0 ? error_set(err, added, "%s", cause.text) : rc;
}

/* The kernel would go by the MAC that the link has at each advertisement, and a bond's changes at a failover.
 * The token is what it makes of the first one (RFC 4291). */
int pod_lease_set_token(const struct pod_setup *setup, struct error *err)
{
	const json_t *mode = json_object_get(setup->config->sysctls, "net.ipv6.conf.IFNAME.addr_gen_mode");
	const char *text = nic_mac_in_pod(setup->nic);
	uint8_t mac[ETH_ALEN];

	if (!setup->config->settings->interface.slaac || !text_equal(json_string_value(mode), "0") || !text ||
	    hwaddr_parse(text, mac, sizeof(mac)) < 0)
		return 0;

	const uint8_t token[] = { mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5] };
	int rc = autoconf_set_token(setup->nic->pod->route, setup->link->index, token, err);

	/* The claim's own sysctls may rule it out. */
	return rc < 0 && rc != -EINVAL ? error_wrap(err, rc, "set the link's IPv6 token") : 0;
}

int pod_lease_read_slaac(const struct claimed_nic *nic, const struct link *link, struct lease *lease,
			 struct error *err)
{
	json_auto_t *addresses = NULL;
	bool tentative;
	int rc = autoconf_addresses(nic->pod->route, link->index, &addresses, &tentative, err);

	if (rc < 0)
		return rc;
	json_decref(lease->slaac.addresses);
	lease->slaac.addresses = json_array_size(addresses) ? TAKE(addresses) : NULL;
	return tentative;
}

int pod_lease_find_link(const struct claimed_nic *nic, const struct netns *pod, struct link *ret,
			struct error *err)
{
	if (!nic->device->settings.interface.bond)
		return nic_find_attached(nic, pod, ret, err);

	int rc = link_get(pod->route, nic->state.bond_index, ret, err);
	return rc == 0 && !text_equal(ret->kind, "bond") ? error_set(err, -ENODEV, "its bond has gone") : rc;
}

/* The server knows a link by its MAC, so a pod that takes one from the host is given the host's lease. */
static bool is_the_hosts(const struct claimed_nic *nic, const char *address)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(json_at(nic->original->snapshot, ip_kind_key(IP_ADDRESSES)), i, entry)
		if (dhcp_address(json_text_at(entry, "address")) == dhcp_address(address))
			return true;
	return false;
}

int pod_lease_end(const struct claimed_nic *nic, const struct netns *pod, struct error *err)
{
	AUTO(lease_clear) struct lease lease = { 0 };
	struct link link;

	if (!nic_has_lease(nic->device))
		return 0;

	int rc = lease_load(nic->record, nic->device, &lease, err);
	if (rc == 0 && dhcp_lease_is_held(&lease.dhcp)) {
		json_auto_t *address = json_pack("{ss}", "address", lease.dhcp.address);
		int sent = pod_lease_find_link(nic, pod, &link, err);
		bool found = sent == 0;

		if (found && !link.up)
			sent = link_set_up(pod->route, link.index, true, err);
		if (sent == 0 && !is_the_hosts(nic, lease.dhcp.address))
			sent = dhcp_release(nic, pod, &link, &lease.dhcp, err);
		if (sent < 0)
			log_warn("the lease of %s is left to run out: %s", lease.dhcp.address, err->text);
		rc = found ? ip_entry_remove(pod->route, IP_ADDRESSES, link.index, address, err) : 0;
	}
	return rc ?: lease_remove(nic->record, nic->device, err);
}
