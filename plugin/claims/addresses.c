#include "plugin/claims/addresses.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/workers.h"
#include "netlink/local_addresses.h"
#include "plugin/apiserver/ip_address.h"
#include "plugin/claims/address_markers.h"
#include "plugin/claims/address_sweep.h"

/* After this many collisions the pool is crowded, and one list costs less than more guesses. */
#define BLIND_TRIES 3
/* After this many more, other nodes have overtaken the list. */
#define LISTED_TRIES 8
/* Each try at what a deleted node has left costs three requests, and is in vain while its claim is there. */
#define LEFT_BEHIND_TRIES 4
#define GIVE_BACK_WAIT 2000

/* What the prepares that overlap in time have learnt. It is forgotten when the last of them ends. */
struct address_burst {
	pthread_mutex_t mutex;
	pthread_cond_t listed;
	unsigned searches;
	bool listing;
	unsigned lists_begun, list_shown; /* The second is the number of the list that taken comes from. */
	struct string_set taken;          /* with &left_behind as the value, if it may yet be had */
	struct node_config *marked_for;   /* every record's addresses have their markers under this config */
};

static char left_behind;

struct address_search {
	struct claims *claims;
	struct node_config *config;
	struct record *record;
	struct ip_claimant claimant;
	const struct address_pool *pool;
	unsigned collisions;        /* since the last list */
	unsigned left_behind_tries; /* that remain */
};

struct address_burst *address_burst_new(void)
{
	struct address_burst *burst = xcalloc(1, sizeof(*burst));

	pthread_mutex_init(&burst->mutex, NULL);
	pthread_cond_init(&burst->listed, NULL);
	return burst;
}

void address_burst_free(struct address_burst *burst)
{
	node_config_unref(burst->marked_for);
	free(burst);
}

bool addresses_from_pool(const struct record *record)
{
	for (size_t i = 0; i < record->device_count; i++) {
		if (record->devices[i].settings.interface.pool)
			return true;
	}
	return false;
}

/* A pool may be newer than the claims that wrote its addresses, and the sweep may not have come to them yet.
 */
static int mark_records(const struct address_search *search, struct error *err)
{
	const char *state_dir = search->record->state_dir;
	struct address_burst *burst = search->claims->address_burst;
	AUTO(drop_names) char **uids = NULL;
	WITH_MUTEX(&burst->mutex);

	if (burst->marked_for == search->config)
		return 0;

	int rc = record_list(state_dir, &uids, err);
	if (rc < 0)
		return rc;
	for (char **uid = uids; *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;
		struct error unreadable; /* which record_watch.c reports */

		if (record_load(state_dir, *uid, &record, &unreadable) == 0)
			address_markers_write(record, search->config, NULL);
	}
	node_config_unref(burst->marked_for);
	burst->marked_for = node_config_ref(search->config);
	return 0;
}

/* -EEXIST: that one is not to be had. recorded: a saved record has it, so no sweep has tried to delete it. */
static int reserve(struct address_search *search, const struct ip *ip, bool recorded, struct error *err)
{
	const struct record *record = search->record;
	int rc = mark_records(search, err);

	/* Its reservation may have been deleted a moment ago, or not have been made yet. */
	if (rc == 0 && address_is_held_here(record->state_dir, ip, record->uid)) {
		AUTO_FREE char *holder = address_marker_read(record->state_dir, ip);
		AUTO(drop_record) struct record *other = NULL;

		if (holder && record_load(record->state_dir, holder, &other, err) == 0)
			return error_set(err, -EEXIST, "%s is reserved for claim %s/%s on node %s",
					 ip_text(ip).text, other->namespace, other->name, other->host.node);
		return error_set(err, -EEXIST, "%s is reserved for another claim on this node",
				 ip_text(ip).text);
	}
	if (rc < 0)
		return rc;

	/* The marker goes first, so that a crash leaves no reservation without one. */
	AUTO_FREE char *marked = address_marker_read(record->state_dir, ip);
	if (!marked)
		address_marker_write(record->state_dir, ip, record->uid);
	rc = api_ip_reserve(search->claims->ip_client, &search->claimant, ip, recorded, err);
	/* One that was found may serve a pod whose record is lost, so a failure of this prepare must not free
	 * it. */
	if (rc == IP_CREATED)
		address_marker_write(record->state_dir, ip, record->uid);
	else if (!marked)
		address_marker_remove(record->state_dir, ip, record->uid);
	if (rc != -EOPNOTSUPP)
		search->claims->may_have_addresses = true;
	return rc < 0 ? rc : 0;
}

/* The host is asked anew for each address, since a link may have brought one back a moment ago. */
static int draw(struct address_search *search, const struct ip *ip, bool recorded, struct error *err)
{
	int rc = local_address_exists(ip, err);

	return rc > 0 ? -EEXIST : rc ?: reserve(search, ip, recorded, err);
}

static bool may_give(const struct address_search *search, const struct ip *ip)
{
	return address_pool_has(search->pool, ip) && !node_config_pool_with_gateway(search->config, ip) &&
	       !record_has_address(search->record, ip);
}

/* Of a larger IPv6 pool only the first 2^48 are used. */
static uint64_t pool_size(const struct address_pool *pool)
{
	const int64_t limit = (int64_t)1 << 48;
	int64_t span = 0;

	for (size_t i = 0; i < ip_size(&pool->first) && span < limit; i++)
		span = span * 256 + pool->last.bytes[i] - pool->first.bytes[i];
	return span < limit ? span + 1 : limit;
}

struct address_listing {
	const struct address_search *search;
	struct string_set taken;
};

static void note_taken(void *context, const struct ip_reservation *reservation, bool deleted)
{
	struct address_listing *listing = context;
	bool same_claim = text_equal(reservation->claim_uid, listing->search->record->uid);
	bool own = same_claim && reservation->keeper == IP_OF_THIS_NODE;

	if (!deleted && !own && node_config_pool_with(listing->search->config, &reservation->ip))
		string_set_add(&listing->taken, ip_text(&reservation->ip).text)->value =
			same_claim || reservation->keeper == IP_OF_DELETED_NODE ? &left_behind : NULL;
}

/* Makes the burst know of a list with a number past that one. Whoever comes first asks, and the rest wait. */
static int list_taken(struct address_search *search, unsigned past, struct error *err)
{
	struct address_burst *burst = search->claims->address_burst;
	struct address_listing listing = { .search = search };
	struct ip_observer observer = { search->claims->ip_client, note_taken, &listing };
	msec_t deadline = search->claimant.deadline;
	WITH_MUTEX(&burst->mutex);

	search->collisions = 0;
	while (burst->listing && burst->list_shown <= past && clock_until(deadline) > 0)
		thread_wait_until(&burst->listed, &burst->mutex, deadline);
	if (burst->list_shown > past)
		return 0;
	if (burst->listing)
		return error_set(err, -EAGAIN, "the API server has yet to list the reserved addresses");

	unsigned number = ++burst->lists_begun;
	burst->listing = true;
	pthread_mutex_unlock(&burst->mutex);
	int rc = api_ip_list(&observer, IP_SCOPE_CLUSTER, deadline, err);
	pthread_mutex_lock(&burst->mutex);
	burst->listing = false;
	pthread_cond_broadcast(&burst->listed);
	if (rc == 0) {
		string_set_clear(&burst->taken);
		burst->taken = string_set_take(&listing.taken);
		burst->list_shown = number;
	}
	string_set_clear(&listing.taken);
	return rc;
}

/* Whether the address is worth a request, which no other search of the burst will then make. */
static bool pick(struct address_search *search, const struct ip *ip, unsigned *ret_list)
{
	struct address_burst *burst = search->claims->address_burst;
	struct address_text address = ip_text(ip);
	WITH_MUTEX(&burst->mutex);

	*ret_list = burst->list_shown;
	if (string_set_has(&burst->taken, address.text)) {
		if (search->left_behind_tries == 0 || !string_set_value(&burst->taken, address.text))
			return false;
		search->left_behind_tries--;
	}
	string_set_add(&burst->taken, address.text)->value = NULL;
	return true;
}

/* Goes round the pool once. Each claim starts at a place of its own, so that nodes seldom collide and a retry
 * finds its own. The last walk also tries a few addresses that were left behind, and starts anywhere, so that
 * a retry tries others. -EEXIST: nothing was to be had. */
static int walk_pool(struct address_search *search, const char *key, bool last, struct ip *ret,
		     struct error *err)
{
	AUTO_FREE char *seed = last ? xasprintf("%lld/%s", (long long)clock_now(), search->record->uid)
				    : xasprintf("%s/%s", key, search->record->uid);
	uint64_t size = pool_size(search->pool), start = (text_hash(seed) >> 8) % size;

	search->claimant.takes_over = last;
	search->left_behind_tries = last ? LEFT_BEHIND_TRIES : 0;
	for (uint64_t i = 0; i < size; i++) {
		unsigned list;

		*ret = ip_add(&search->pool->first, (start + i) % size);
		if (!may_give(search, ret) || !pick(search, ret, &list))
			continue;

		int rc = draw(search, ret, false, err);
		if (rc != -EEXIST)
			return rc;
		if (!last && ++search->collisions >= (list ? LISTED_TRIES : BLIND_TRIES) &&
		    (rc = list_taken(search, list, err)) < 0)
			return rc;
	}
	if (last && search->left_behind_tries == 0)
		address_sweep_note_full_pool(search->claims->address_sweep);
	return -EEXIST;
}

/* Returns the number of lists that were begun before. */
static unsigned join_burst(struct address_burst *burst)
{
	WITH_MUTEX(&burst->mutex);
	burst->searches++;
	return burst->lists_begun;
}

static void leave_burst(struct address_burst *burst)
{
	WITH_MUTEX(&burst->mutex);
	if (--burst->searches > 0)
		return;
	string_set_clear(&burst->taken);
	burst->lists_begun = burst->list_shown = 0;
}

static int find_address(struct address_search *search, const char *key, struct ip *ret, struct error *err)
{
	unsigned earlier_lists = join_burst(search->claims->address_burst);
	int rc = walk_pool(search, key, false, ret, err);

	/* Only a list that is younger than this search can show that the pool is full. */
	if (rc == -EEXIST) {
		rc = list_taken(search, earlier_lists, err);
		rc = rc ?: walk_pool(search, key, true, ret, err);
	}
	leave_burst(search->claims->address_burst);
	if (rc == -EEXIST)
		return error_set(err, -EADDRNOTAVAIL,
				 "it is full: all of %s-%s is taken (see `kubectl get ipaddresses`)",
				 ip_text(&search->pool->first).text, ip_text(&search->pool->last).text);
	return rc;
}

static int reserve_from_pool(struct address_search *search, struct record_device *device,
			     const struct record_device *earlier, struct error *err)
{
	const char *name = setting_text(device->settings.interface.pool, 0);
	const char *before =
		earlier && earlier->settings.interface.pool
			? json_string_value(json_array_get(earlier->settings.interface.addresses, 0))
			: NULL;
	const struct address_pool *pool = search->pool = node_config_pool(search->config, name);
	struct ip ip;

	if (!pool)
		return error_set(err, -ENOENT,
				 "interface.pool: this node's config has no address pool \"%s\"", name);

	int rc = before && ip_parse(before, &ip) == 0 && may_give(search, &ip) ? draw(search, &ip, true, err)
									       : -EEXIST;
	if (rc == -EEXIST)
		rc = find_address(search, device->key, &ip, err);
	if (rc < 0)
		return error_wrap(err, rc, "address pool \"%s\"", pool->name);

	struct address_text gateway = ip_text(&pool->gateway);
	ip.prefix = pool->subnet.prefix;
	nic_settings_set_pool_address(&device->settings, ip_cidr(&ip).text,
				      pool->has_gateway ? gateway.text : NULL);
	return 0;
}

/* A pod that replaces another may come before the sweep has given the old one's address back. */
static void await_give_back(const struct record *record, const struct ip *ip)
{
	msec_t give_up = clock_now() + GIVE_BACK_WAIT, pause = 0;

	while (clock_until(give_up) > 0) {
		AUTO_FREE char *holder = address_marker_read(record->state_dir, ip);

		if (!holder || text_equal(holder, record->uid) || record_exists(record->state_dir, holder))
			return;
		workers_sleep(clock_backoff(&pause, 5, 100));
	}
}

static int reserve_given(struct address_search *search, const struct record_address *address,
			 struct error *err)
{
	const struct address_pool *pool = node_config_pool_with_gateway(search->config, &address->ip);
	const char *field = address->origin == ADDRESS_WRITTEN ? "interface.addresses" : "interface.inherit";

	if (pool && address->origin == ADDRESS_WRITTEN)
		return error_set(err, -EINVAL, "%s: %s is the gateway of address pool \"%s\"", field,
				 ip_text(&address->ip).text, pool->name);
	if (!address_needs_reservation(address, search->config))
		return 0;
	if (address->origin == ADDRESS_WRITTEN) /* An inherited one is reserved with devices locked. */
		await_give_back(search->record, &address->ip);

	search->claimant.takes_over = true;

	int rc = reserve(search, &address->ip, false, err);
	/* Without the API, no pool gives anything out. What the pod does not get is left to the sweep. */
	if (rc == 0 || rc == -EOPNOTSUPP || address->origin == ADDRESS_OWED_TO_HOST)
		return 0;
	return error_wrap(err, rc == -EEXIST ? -EADDRINUSE : rc, "%s: address pool \"%s\"", field,
			  node_config_pool_with(search->config, &address->ip)->name);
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
		      const struct record *earlier, msec_t deadline, struct error *err)
{
	AUTO(search_clear)
	struct address_search search = { claims, config, record,
					 .claimant = { record_claim(record), .deadline = deadline } };
	int rc = reserve_all_given(&search, false, err);

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];

		if (device->settings.interface.pool && device->settings.attach == ATTACH_POD)
			rc = reserve_from_pool(
				&search, device,
				earlier && i < earlier->device_count ? &earlier->devices[i] : NULL, err);
	}
	return rc;
}

int addresses_reserve_inherited(struct claims *claims, struct node_config *config, struct record *record,
				msec_t deadline, struct error *err)
{
	AUTO(search_clear)
	struct address_search search = { claims, config, record,
					 .claimant = { record_claim(record), .deadline = deadline } };

	return reserve_all_given(&search, true, err);
}
