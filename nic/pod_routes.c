#include "nic/pod_routes.h"

#include <linux/rtnetlink.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/link.h"
#include "nic/host_route.h"

#define USUAL_PRIMARY "eth0"
#define LOOPBACK_INDEX 1
#define RENUMBERED_TABLE_BASE 3000000
#define RULES_MAX 8 /* for one address; beyond that, a single rule covers all destinations */

static const int families[] = { AF_INET, AF_INET6 };

/* Destinations for which the claimed link could take a packet, unless a rule of this priority comes first. */
struct reach {
	struct ip to;
	json_int_t priority;
};

struct reaches {
	struct reach items[RULES_MAX];
	size_t count;
};

struct primary {
	int index; /* or 0 if the pod has none */
	json_t *addresses, *routes;
};

static void primary_clear(struct primary *primary)
{
	json_decref(TAKE(primary->addresses));
	json_decref(TAKE(primary->routes));
}

static bool covers(const struct ip *wide, const struct ip *narrow)
{
	return wide->prefix <= narrow->prefix && ip_contains(wide, narrow);
}

static void add_reach(struct reaches *all, struct ip to, json_int_t priority)
{
	size_t kept = 0;

	for (size_t i = 0; i < all->count; i++)
		if (covers(&all->items[i].to, &to) && all->items[i].priority <= priority)
			return;
	for (size_t i = 0; i < all->count; i++)
		if (!covers(&to, &all->items[i].to) || all->items[i].priority < priority)
			all->items[kept++] = all->items[i];
	if (kept == RULES_MAX) {
		to.prefix = 0;
		while (kept > 0) {
			kept--;
			priority = MIN(priority, all->items[kept].priority);
		}
	}
	all->items[kept] = (struct reach){ ip_network(&to), priority };
	all->count = kept + 1;
}

/* A source with a prefix length of 0 stands for any that the primary may turn out to have. */
static void add_rule_reach(struct reaches *all, const json_t *rule, const struct ip *source)
{
	struct ip from = { .family = json_int_at(rule, "family", AF_INET) }, to;
	const char *iif = json_text_at(rule, "iif");
	bool inverted = json_true_at(rule, "not");

	if (!ip_at(rule, "source", &from) && ip_at(rule, "destination", &to))
		from.family = to.family;
	if (inverted || !ip_at(rule, "destination", &to))
		to = (struct ip){ .family = from.family };
	if (from.family != source->family)
		return;
	if (inverted || (!json_at(rule, "oif") && (!iif || text_equal(iif, "lo")) &&
			 (!source->prefix || ip_contains(&from, source))))
		add_reach(all, to,
			  MIN(MAX(json_int_at(rule, "priority", 0) - 1, 0), IP_CONFIG_LAST_PRIORITY));
}

static bool has_subnet_route(const json_t *address, struct ip *ret)
{
	return ip_at(address, "address", ret) && !(json_int_at(address, "flags", 0) & IFA_F_NOPREFIXROUTE) &&
	       (ret->prefix < 8 * ip_size(ret) || json_at(address, "local")) &&
	       !(ret->family == AF_INET6 && json_at(address, "scope"));
}

/* Whether routes can come after the hook has run: with a renewed lease, or from any router on the link. */
static bool learns_routes(const struct ip_config *config, int family)
{
	const json_t *accepts = json_object_get(config->sysctls, "net.ipv6.conf.IFNAME.accept_ra");

	if (family == AF_INET)
		return config->settings->interface.dhcp;
	return config->settings->interface.slaac || config->settings->interface.inherit ||
	       ((config->settings->interface.dhcp || json_array_size(config->entries[IP_ADDRESSES])) &&
		!text_equal(json_string_value(accepts), "0"));
}

/* A link with no address of the family can send only from the primary's, so that is what a claim's route on
 * it asks for. */
static bool borrows_source(const struct ip_config *config, const struct ip *to)
{
	const json_t *entry;
	struct ip own;
	size_t i;

	json_array_foreach(config->entries[IP_ADDRESSES], i, entry)
		if (ip_own_address(entry, &own) && own.family == to->family)
			return false;
	return to->prefix > 0 && !config->settings->interface.inherit;
}

static struct reaches reaches_from(const struct ip_config *config, const struct ip *source)
{
	struct reaches all = { 0 };
	const json_t *entry;
	struct ip to;
	size_t i;

	json_array_foreach(config->entries[IP_RULES], i, entry)
		if (json_int_at(entry, "table", 0) != IP_CONFIG_TABLE_BASE + (json_int_t)config->index)
			add_rule_reach(&all, entry, source);
	if (config->vrf_name)
		return all;
	if (learns_routes(config, source->family))
		add_reach(&all, (struct ip){ .family = source->family }, IP_CONFIG_LAST_PRIORITY);
	json_array_foreach(config->entries[IP_ROUTES], i, entry)
		if (ip_route_table(entry) == RT_TABLE_MAIN && ip_at(entry, "destination", &to) &&
		    to.family == source->family && !borrows_source(config, &to))
			add_reach(&all, to, IP_CONFIG_LAST_PRIORITY);
	json_array_foreach(config->entries[IP_ADDRESSES], i, entry)
		if (has_subnet_route(entry, &to) && to.family == source->family)
			add_reach(&all, to, IP_CONFIG_LAST_PRIORITY);
	return all;
}

static bool is_claimed(const json_t *rules, json_int_t index)
{
	const json_t *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (json_int_at(rule, "table", 0) == IP_CONFIG_TABLE_BASE + index ||
		    json_int_at(rule, "table", 0) == POD_ROUTES_TABLE_BASE + index)
			return true;
	return false;
}

/* The link with the widest route, of those that are no claim's; or 0. */
static int search_primary(struct netlink *route, int claimed, int *ret, struct error *err)
{
	json_auto_t *routes = NULL, *of_ipv6 = NULL, *rules = NULL;
	unsigned widest = UINT32_MAX;
	const json_t *entry;
	struct ip to;
	size_t i;
	int rc = ip_list_table(route, AF_INET, RT_TABLE_MAIN, &routes, err);

	rc = rc ?: ip_list_table(route, AF_INET6, RT_TABLE_MAIN, &of_ipv6, err);
	json_array_extend(routes, of_ipv6);
	if (rc == 0 && json_array_size(routes))
		rc = ip_list(route, IP_RULES, 0, &rules, err);
	*ret = 0;
	json_array_foreach(routes, i, entry) {
		int index = json_int_at(json_array_get(json_at(entry, "hops"), 0) ?: entry, "index", 0);

		if (index > LOOPBACK_INDEX && index != claimed && !is_claimed(rules, index) &&
		    ip_at(entry, "destination", &to) && to.prefix < widest) {
			widest = to.prefix;
			*ret = index;
		}
	}
	return rc;
}

/* Leaves the index at 0 unless the link has both an address and a route. */
static int read_primary(struct netlink *route, int index, struct primary *primary, struct error *err)
{
	primary_clear(primary);

	int rc = ip_list(route, IP_HOST_ADDRESSES, index, &primary->addresses, err);
	rc = rc ?: ip_list(route, IP_HOST_ROUTES, index, &primary->routes, err);
	if (rc == 0 && json_array_size(primary->addresses) && json_array_size(primary->routes))
		primary->index = index;
	return rc;
}

static int find_primary(struct netlink *route, int claimed, struct primary *primary, struct error *err)
{
	struct link usual;
	int index, rc = link_get_named(route, USUAL_PRIMARY, &usual, err);

	if (rc == 0 && usual.index != claimed)
		rc = read_primary(route, usual.index, primary, err);
	if (primary->index || (rc < 0 && rc != -ENODEV))
		return rc;
	rc = search_primary(route, claimed, &index, err);
	return rc < 0 || !index ? rc : read_primary(route, index, primary, err);
}

/* IPv6 would share the traffic between equals. Only a default route that a claim asks for goes ahead. */
static void fit_metric(json_t *route, const json_t *rival)
{
	json_int_t metric = ip_route_metric(route), theirs = ip_route_metric(rival);
	struct ip to, other;

	if (ip_route_table(route) != RT_TABLE_MAIN || ip_route_table(rival) != RT_TABLE_MAIN ||
	    !ip_at(route, "destination", &to) || !ip_at(rival, "destination", &other) ||
	    !covers(&to, &other) || to.prefix != other.prefix)
		return;
	if (metric == theirs && !json_at(route, "first"))
		json_object_set_new(route, "behind", json_true()); /* also when it is mended */
	if (json_at(route, "copied") ? metric > theirs : to.family == AF_INET || metric != theirs)
		return;
	metric = json_at(route, "first") ? MAX(theirs - 1, 1) : MIN(theirs + 1, UINT32_MAX);
	json_object_set_new(route, "metric", json_integer(metric));
}

/* Whether it is one that the pod's own rules lead to, as those of the CNI plugin sbr do. */
static bool is_policy_table(json_int_t table)
{
	return (table < RT_TABLE_DEFAULT || table > RT_TABLE_LOCAL) && table < IP_CONFIG_TABLE_BASE;
}

/* The host's table numbers mean nothing in the pod, so one that the primary uses gives way. */
static void fit_table(json_t *entry, const json_t *rival)
{
	json_int_t table = ip_route_table(rival);

	if (is_policy_table(table) && json_int_at(entry, "table", 0) == table)
		json_object_set_new(entry, "table", json_integer(RENUMBERED_TABLE_BASE + table));
}

static void fit_in(struct ip_config *config, const struct primary *primary)
{
	bool inherits = config->settings->interface.inherit;
	json_t *entry, *rival;
	size_t i, k;

	json_array_foreach(primary->routes, k, rival) {
		json_array_foreach(config->entries[IP_ROUTES], i, entry)
			fit_metric(entry, rival);
		json_array_foreach(inherits && !config->vrf_name ? config->entries[IP_ROUTES] : NULL, i,
				   entry)
			fit_table(entry, rival);
		json_array_foreach(inherits ? config->entries[IP_RULES] : NULL, i, entry)
			fit_table(entry, rival);
	}
}

/* The main table, unless the primary's widest route of the family is in another. */
static json_int_t table_of(const struct primary *primary, int family)
{
	json_int_t table = RT_TABLE_MAIN;
	unsigned widest = UINT32_MAX;
	const json_t *route;
	struct ip to;
	size_t i;

	json_array_foreach(primary->routes, i, route) {
		json_int_t own = ip_route_table(route);

		if (ip_at(route, "destination", &to) && to.family == family &&
		    (own == RT_TABLE_MAIN ? to.prefix <= widest
					  : is_policy_table(own) && to.prefix < widest)) {
			widest = to.prefix;
			table = own;
		}
	}
	return table;
}

static bool leads_to(const struct primary *primary, const struct ip *destinations)
{
	json_int_t table = table_of(primary, destinations->family);
	const json_t *route;
	struct ip to;
	size_t i;

	json_array_foreach(primary->routes, i, route)
		if (ip_route_table(route) == table && ip_at(route, "destination", &to) &&
		    (covers(&to, destinations) || covers(destinations, &to)))
			return true;
	return false;
}

static json_t *rules_for(const struct ip_config *config, const struct primary *primary, int family)
{
	json_t *rules = json_array();
	const json_t *address;
	struct ip own;
	size_t i;

	json_array_foreach(primary->addresses, i, address) {
		if (!ip_own_address(address, &own) || own.family != family ||
		    json_int_at(address, "scope", 0) >= RT_SCOPE_LINK)
			continue;

		own.prefix = 8 * ip_size(&own);

		struct reaches all = reaches_from(config, &own);
		for (const struct reach *reach = all.items; reach < all.items + all.count; reach++)
			if (leads_to(primary, &reach->to))
				json_array_append_new(
					rules,
					json_pack("{s:b, s:I, s:s, s:s*, s:I}", "forPrimary", true,
						  "priority", reach->priority, "source", ip_text(&own).text,
						  "destination",
						  reach->to.prefix ? ip_cidr(&reach->to).text : NULL, "table",
						  POD_ROUTES_TABLE_BASE + (json_int_t)config->index));
	}
	return rules;
}

/* Appends copies of the primary's routes of that table and family, for the claimed link's table. */
static void copy_routes(const struct ip_config *config, const struct primary *primary, json_int_t table,
			int family, json_t *copies)
{
	const json_t *route;
	struct ip to;
	size_t i;

	json_array_foreach(primary->routes, i, route) {
		if (ip_route_table(route) != table || !ip_at(route, "destination", &to) ||
		    to.family != family || json_at(route, "unsupported"))
			continue;

		json_t *copy = ip_route_lasting_copy(route);

		json_object_del(copy, "protocol");
		json_object_update_new(copy, json_pack("{s:I, s:i, s:b}", "table",
						       POD_ROUTES_TABLE_BASE + (json_int_t)config->index,
						       "index", primary->index, "copied", true));
		json_array_append_new(copies, copy);
	}
}

static int plan_family(struct netlink *route, struct ip_config *config, const struct primary *primary,
		       int family, struct error *err)
{
	json_auto_t *rules = rules_for(config, primary, family), *wanted = json_array(),
		    *present = json_array();
	json_t *entry;
	size_t i;
	int rc = 0;

	if (json_array_size(rules))
		copy_routes(config, primary, table_of(primary, family), family, wanted);
	json_array_extend(config->entries[IP_ROUTES], wanted);
	json_array_foreach(rules, i, entry) /* Of equal priorities, the first that is added counts. */
		json_array_insert(config->entries[IP_RULES], i, entry);

	/* The primary's routes may have changed since an earlier start. */
	copy_routes(config, primary, POD_ROUTES_TABLE_BASE + (json_int_t)config->index, family, present);
	json_array_foreach(present, i, entry)
		if (rc == 0 && host_route_find(wanted, entry) < 0)
			rc = ip_entry_remove(route, IP_HOST_ROUTES, primary->index, entry, err);
	return rc;
}

/* A running pod that an earlier release attached may rely on the way that its packets take. */
static bool was_attached_without(const struct attach_state *state)
{
	const json_t *rule;
	size_t i;

	json_array_foreach(state->rules, i, rule)
		if (json_at(rule, "forPrimary"))
			return false;
	return state->finished;
}

int pod_routes_plan(const struct claimed_nic *nic, struct ip_config *config, struct error *err)
{
	AUTO(primary_clear) struct primary primary = { 0 };

	if (!reaches_from(config, &(struct ip){ .family = AF_INET }).count &&
	    !reaches_from(config, &(struct ip){ .family = AF_INET6 }).count)
		return 0;

	int rc = find_primary(nic->pod->route, config->index, &primary, err);
	if (rc == 0 && !primary.index)
		return 0;
	fit_in(config, &primary);
	if (rc == 0 && was_attached_without(&nic->state))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		rc = rc ?: plan_family(nic->pod->route, config, &primary, families[i], err);
	return rc < 0 ? error_wrap(err, rc, "keep the routes of the pod's primary link") : 0;
}

static int add_route(struct netlink *route, int index, const json_t *entry, struct error *err)
{
	int rc = ip_entry_add(route, IP_HOST_ROUTES, index, entry, err);

	if ((rc == -ENETUNREACH || rc == -EHOSTUNREACH) &&
	    (json_at(entry, "copied") || json_at(entry, "reachable")))
		rc = host_route_add(route, IP_HOST_ROUTES, index, entry, err);
	return rc;
}

int pod_routes_add(struct netlink *route, int index, const json_t *entry, struct error *err)
{
	int rc = add_route(route, index, entry, err);

	if (rc != -EINVAL || !json_at(entry, "copied") || !json_at(entry, "source"))
		return rc;

	json_auto_t *sourceless = json_copy((json_t *)entry);
	json_object_del(sourceless, "source");
	return add_route(route, index, sourceless, err);
}

static int empty_table(struct netlink *route, int family, json_int_t table, struct error *err)
{
	json_auto_t *routes = NULL;
	int rc = ip_list_table(route, family, table, &routes, err);
	const json_t *entry;
	size_t i;

	json_array_foreach(routes, i, entry)
		rc = rc ?: ip_entry_remove(route, IP_HOST_ROUTES, 0, entry, err);
	return rc;
}

int pod_routes_remove(struct netlink *route, const json_t *rules, struct error *err)
{
	json_int_t last_table = 0;
	int last_family = 0, rc = 0;
	const json_t *rule;
	struct ip source;
	size_t i;

	json_array_foreach(rules, i, rule) {
		json_int_t table = json_int_at(rule, "table", 0);

		if (!json_at(rule, "forPrimary") || !ip_at(rule, "source", &source) ||
		    (table == last_table && source.family == last_family))
			continue;
		rc = rc ?: empty_table(route, source.family, table, err);
		last_table = table;
		last_family = source.family;
	}
	return rc;
}
