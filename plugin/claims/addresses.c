#include "plugin/claims/addresses.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/claims/address_markers.h"
#include "plugin/claims/address_search.h"
#include "plugin/claims/pieces.h"
#include "plugin/claims/pool_routes.h"
#include "plugin/config/interface_check.h"
#include "plugin/config/values.h"
#include "settings/layers.h"

/* One of a device's addressed links, while it gets its pools' addresses. */
struct link_draw {
	struct address_search *search;
	struct record_device *device;
	json_t *link;
	const json_t *before; /* its addresses in the record of an earlier boot, or NULL */
};

bool addresses_from_pool(const struct record *record)
{
	for (size_t i = 0; i < record->device_count; i++) {
		if (interface_has_pool(addressed_link(&record->devices[i], 0)))
			return true;
	}
	return false;
}

static int check_admitted(const struct address_pool *pool, const struct record *record, struct error *err)
{
	return address_pool_admits(pool, record->namespace)
		       ? 0
		       : error_set(err, -EPERM, "it is not open to namespace %s", record->namespace);
}

/* A StatefulSet names its pods "<set>-<ordinal>". The name is in the claim, so the daemon needs no leave to
 * read pods. */
static int find_ordinal(const struct record *record, long long *ret, struct error *err)
{
	if (record->pod_count != 1 || record->pod_group)
		return error_set(err, -EINVAL,
				 "byOrdinal needs a claim of one pod's own; give the StatefulSet's pods a "
				 "ResourceClaimTemplate");

	const char *name = record->pods->name ?: "", *dash = strrchr(name, '-');
	if (!dash || (dash[1] == '0' && dash[2]) || text_to_int(dash + 1, 10, 0, INT32_MAX, ret) < 0)
		return error_set(err, -EINVAL,
				 "byOrdinal is for a StatefulSet's pods, and the name of pod %.253s ends in "
				 "no ordinal",
				 name);
	return 0;
}

/* How many of the pool's usable addresses, up to that one, are other pools' gateways. */
static uint64_t count_gateways(const struct node_config *config, const struct address_pool *pool,
			       const struct ip *last)
{
	const struct address_pool *other;
	uint64_t count = 0;

	for (size_t i = 0; (other = node_config_pool_at(config, i)); i++)
		count += other->has_gateway && address_pool_has(pool, &other->gateway) &&
			 ip_compare(&other->gateway, last) <= 0 &&
			 !address_pool_has_gateway_at(pool, &other->gateway) &&
			 node_config_pool_with_gateway(config, &other->gateway) == other;
	return count;
}

/* Counts from 0 over the addresses that the pool can give out. */
static bool address_of_ordinal(const struct node_config *config, const struct address_pool *pool,
			       uint64_t ordinal, struct ip *ret)
{
	for (uint64_t skipped = 0, up_to; address_pool_at(pool, ordinal + skipped, ret); skipped = up_to) {
		up_to = count_gateways(config, pool, ret);
		if (up_to == skipped)
			return true;
	}
	return false;
}

static int draw_by_ordinal(struct address_search *search, const struct address_pool *pool, struct ip *ret,
			   struct error *err)
{
	long long ordinal = 0;
	int rc = find_ordinal(search->record, &ordinal, err);

	if (rc < 0)
		return rc;
	if (!address_of_ordinal(search->config, pool, ordinal, ret))
		return error_set(err, -ERANGE,
				 "byOrdinal: ordinal %lld is past its end, since it has only %" PRIu64
				 " addresses, numbered from 0; widen it",
				 ordinal,
				 address_pool_size(pool) - count_gateways(search->config, pool, &pool->last));
	if (!address_search_may_give(search, pool, ret))
		return error_set(
			err, -EINVAL,
			"byOrdinal would give %s to two links of this pod; give each a pool of its own",
			ip_text(ret).text);
	rc = address_search_draw(search, ret, err);
	return rc < 0 ? error_wrap(err, rc == -EEXIST ? -EADDRINUSE : rc, "the address of ordinal %lld",
				   ordinal)
		      : 0;
}

static int draw_any(const struct link_draw *draw, const struct address_pool *pool, bool shared,
		    struct ip *ret, struct error *err)
{
	int rc = -EEXIST;

	for (size_t i = 0; rc == -EEXIST && i < json_array_size(draw->before); i++) {
		if (ip_parse(setting_text(draw->before, i) ?: "", ret) == 0 &&
		    address_search_may_give(draw->search, pool, ret))
			rc = address_search_keep(draw->search, ret, err);
	}
	return rc == -EEXIST ? address_search_any(draw->search, pool, shared, ret, err) : rc;
}

/* What only the pool's own entry shows to be a contradiction. */
static int check_suits_link(const struct link_draw *draw, const struct address_pool *pool, struct error *err)
{
	const struct nic_settings *settings = &draw->device->settings;

	if (pool->subnet.family == AF_INET && json_true_at(draw->link, "dhcp"))
		return error_set(
			err, -EINVAL,
			"it gives the link an IPv4 address, and so does interface.dhcp; keep one of the two");
	if (pool->subnet.family == AF_INET6 && settings->interface.mtu >= 0 &&
	    settings->interface.mtu < MTU_MIN_IPV6)
		return error_set(err, -EINVAL, "IPv6 needs an interface.mtu of at least %d", MTU_MIN_IPV6);
	if (pool->piece_prefix && settings->interface.by_ordinal)
		return error_set(err, -EINVAL,
				 "its addresses stay with their node, so byOrdinal cannot count in it; use a "
				 "pool without perNode");
	return 0;
}

static int draw_from(const struct link_draw *draw, const struct address_pool *pool, struct error *err)
{
	struct address_search *search = draw->search;
	struct address_pool here;
	struct ip ip;
	int rc = check_admitted(pool, search->record, err);

	rc = rc ?: check_suits_link(draw, pool, err);
	rc = rc ?: pieces_pool_here(search->claims->pieces, pool, search->claimant.deadline, &here, err);
	if (rc != 0)
		return rc;
	search->claimant.pool = pool->name;
	rc = draw->device->settings.interface.by_ordinal
		     ? draw_by_ordinal(search, &here, &ip, err)
		     : draw_any(draw, &here, !pool->piece_prefix, &ip, err);
	if (rc != 0)
		return rc;
	ip.prefix = here.subnet.prefix;
	json_array_append_new(json_ensure_array(draw->link, "addresses"), json_string(ip_cidr(&ip).text));
	pool_routes_add(draw->link, &here);
	nic_settings_refresh(&draw->device->settings);
	return 0;
}

static int draw_for_link(struct address_search *search, struct record_device *device, size_t index,
			 const struct record_device *earlier, struct error *err)
{
	const json_t *before = earlier ? addressed_link(earlier, index) : NULL;
	const struct link_draw draw = { search, device, addressed_link(device, index),
					json_at(before, "pool") ? json_at(before, "addresses") : NULL };
	struct address_text field = addressed_link_field(index);
	const char *name;

	for (size_t i = 0; (name = setting_text(json_at(draw.link, "pool"), i)); i++) {
		const struct address_pool *pool = node_config_pool(search->config, name);

		if (!pool)
			return error_set(err, -ENOENT,
					 "%s.pool: this node's config has no address pool \"%s\"", field.text,
					 name);

		int rc = draw_from(&draw, pool, err);
		if (rc < 0)
			return error_wrap(err, rc, "%s.pool: address pool \"%s\"", field.text, name);
	}
	return pool_routes_settle(draw.link, field.text, err);
}

/* Whether a group's or a class's NicConfig writes the address, or names the pool. */
static bool layer_offers(const json_t *layer, const struct address_pool *pool, const struct ip *ip)
{
	const json_t *link, *text;
	size_t i;

	for (size_t n = 0; (link = layers_addressed(json_at(layer, "interface"), n)); n++) {
		for (i = 0; i < setting_count(json_at(link, "pool")); i++)
			if (text_equal(setting_text(json_at(link, "pool"), i), pool->name))
				return true;
		json_array_foreach(json_at(link, "addresses"), i, text) {
			struct ip written = value_ip(text);

			if (ip_compare(&written, ip) == 0)
				return true;
		}
	}
	return false;
}

/* Writing an address must get a claim no more of a pool than naming the pool would. Where a group has
 * allow.addresses, that has judged the address already. */
static int check_open(const struct address_search *search, const struct record_address *address,
		      const struct address_pool *pool, struct error *err)
{
	const char *name = json_text_at(address->device->published, "group");
	const struct group *group = name ? node_config_group(search->config, name) : NULL;
	const json_t *allowed = group ? json_at(group->allow, "pools") : NULL, *layer;
	int rc = check_admitted(pool, search->record, err);
	size_t i;

	if (rc < 0 || !allowed || json_is_true(allowed) || json_array_has_text(allowed, pool->name) ||
	    json_at(group->allow, "addresses") || layer_offers(group->defaults, pool, &address->ip))
		return rc;
	json_array_foreach(
		search->allocation->results[address->device - search->record->devices].class_config, i, layer)
		if (layer_offers(layer, pool, &address->ip))
			return 0;
	return error_set(err, -EPERM, "%s lies in it, and allow.pools of group %s leaves it out",
			 ip_text(&address->ip).text, group->name);
}

/* An excluded address counts too, since its reservation would keep the piece's own node from taking the
 * piece. */
static int check_in_own_piece(const struct address_search *search, const struct address_pool *pool,
			      const struct ip *ip, struct error *err)
{
	if (!pool->piece_prefix || !ip_contains(&pool->subnet, ip))
		return 0;

	struct ip piece = address_pool_piece_around(pool, ip);
	struct address_pool here;

	if (address_pool_check_piece(pool, &piece, err) < 0)
		return 0; /* No node can have it. */

	int rc = pieces_pool_here(search->claims->pieces, pool, search->claimant.deadline, &here, err);
	if (rc == 0 && !ip_contains(&here.subnet, ip))
		return error_set(err, -EINVAL, "%s lies outside this node's piece, %s", ip_text(ip).text,
				 ip_cidr(&here.subnet).text);
	return rc;
}

/* Where pools overlap, any that could give the claim the address lets it write it. Otherwise all that have it
 * in their range must be open to the claim. Sets the claimant's pool to the one that decides. */
static int check_may_write(struct address_search *search, const struct record_address *address,
			   struct error *err)
{
	const struct address_pool *pool, *giver = NULL;
	const struct ip *ip = &address->ip;

	for (size_t i = 0; !giver && (pool = node_config_pool_at(search->config, i)); i++) {
		if (address_pool_has(pool, ip) && check_open(search, address, pool, err) == 0)
			giver = pool;
	}
	for (size_t i = 0; (pool = node_config_pool_at(search->config, i)); i++) {
		bool in_range = ip_compare(&pool->first, ip) <= 0 && ip_compare(ip, &pool->last) <= 0;
		int rc = !giver && in_range ? check_open(search, address, pool, err) : 0;

		rc = rc ?: check_in_own_piece(search, pool, ip, err);
		if (rc < 0 || pool == giver)
			search->claimant.pool = pool->name;
		if (rc < 0)
			return rc;
	}
	return 0;
}

static int reserve_given(struct address_search *search, const struct record_address *address,
			 struct error *err)
{
	const struct address_pool *pool = node_config_pool_with_gateway(search->config, &address->ip);
	bool written = address->origin == ADDRESS_WRITTEN;
	AUTO_FREE char *field = xasprintf("%s.%s", addressed_link_field(address->link).text,
					  written ? "addresses" : "inherit");

	if (pool && written)
		return error_set(err, -EINVAL, "%s: %s is the gateway of address pool \"%s\"", field,
				 ip_text(&address->ip).text, pool->name);
	search->claimant.pool = address_reserved_in(address, search->config);
	if (!search->claimant.pool)
		return 0;

	int rc = written ? check_may_write(search, address, err) : 0;
	/* An inherited one is reserved with devices locked, and so cannot wait. */
	rc = rc ?: address_search_take(search, &address->ip, written, err);
	/* Without the API, no pool gives anything out. What the pod does not get is left to the sweep. */
	if (rc == 0 || rc == -EOPNOTSUPP || address->origin == ADDRESS_OWED_TO_HOST)
		return 0;
	return error_wrap(err, rc == -EEXIST ? -EADDRINUSE : rc, "%s: address pool \"%s\"", field,
			  search->claimant.pool);
}

static int reserve_all_given(struct address_search *search, bool inspected, struct error *err)
{
	AUTO_FREE struct record_address *addresses = NULL;
	size_t count =
		node_config_has_pools(search->config) ? record_addresses(search->record, &addresses) : 0;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < count; i++) {
		if (addresses[i].origin != ADDRESS_FROM_POOL &&
		    inspected == (addresses[i].origin != ADDRESS_WRITTEN))
			rc = reserve_given(search, &addresses[i], err);
	}
	return rc;
}

static void search_clear(struct address_search *search)
{
	ip_claimant_clear(&search->claimant);
}

int addresses_reserve(struct claims *claims, struct node_config *config, struct record *record,
		      const struct allocation *allocation, const struct record *earlier, msec_t deadline,
		      struct error *err)
{
	AUTO(search_clear)
	struct address_search search = { claims, config, record, allocation,
					 .claimant = { record_claim(record), .deadline = deadline } };
	int rc = reserve_all_given(&search, false, err);

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];
		const struct record_device *before =
			earlier && i < earlier->device_count ? &earlier->devices[i] : NULL;

		for (size_t j = 0; rc == 0 && addressed_link(device, j); j++)
			rc = draw_for_link(&search, device, j, before, err);
	}
	return rc ?: pieces_confirm(claims->pieces, config, record, deadline, err);
}

int addresses_reserve_inherited(struct claims *claims, struct node_config *config, struct record *record,
				msec_t deadline, struct error *err)
{
	AUTO(search_clear)
	struct address_search search = { claims, config, record,
					 .claimant = { record_claim(record), .deadline = deadline } };

	return reserve_all_given(&search, true, err);
}
