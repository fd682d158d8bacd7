#include "plugin/claims/addresses.h"

#include "base/background_task.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "plugin/apiserver/ip_address.h"

/* After this many collisions the pool is crowded, and one list costs less than more guesses. */
#define BLIND_TRIES 3
#define SWEEP_CALL_TIME 5000

static struct ip_owner this_node(const struct claims *claims)
{
	return (struct ip_owner){ claims->options.host.driver, claims->options.host.node };
}

bool addresses_from_pool(const struct record *record)
{
	for (size_t i = 0; i < record->device_count; i++) {
		if (record->devices[i].settings.interface.pool)
			return true;
	}
	return false;
}

static bool pool_address_of(const struct record_device *device, struct ip *ret)
{
	const char *text = json_string_value(json_array_get(device->settings.interface.addresses, 0));

	return device->settings.interface.pool && text && ip_parse(text, ret) == 0;
}

static bool record_has(const struct record *record, const struct ip *ip)
{
	for (size_t i = 0; i < record->device_count; i++) {
		struct ip own;

		if (pool_address_of(&record->devices[i], &own) && ip_compare(&own, ip) == 0)
			return true;
	}
	return false;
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

struct search {
	const struct claims *claims;
	const struct record *record;
	const struct address_pool *pool;
	msec_t deadline;
};

/* -EEXIST: that one is not to be had. recorded: a saved record has it, so no sweep has tried to delete it. */
static int try_address(const struct search *search, const struct ip *ip, bool recorded, struct error *err)
{
	const struct address_pool *pool = search->pool;
	const struct ip_owner owner = this_node(search->claims);
	const struct claim_ref claim = record_claim(search->record);

	if (ip_compare(ip, &pool->first) < 0 || ip_compare(ip, &pool->last) > 0 ||
	    (pool->has_gateway && ip_compare(ip, &pool->gateway) == 0) || record_has(search->record, ip))
		return -EEXIST;
	return api_ip_reserve(search->claims->options.api, &owner, &claim, ip, recorded, search->deadline,
			      err);
}

/* Adds the addresses of other claims, on any node, to the keys of taken. */
static int list_taken(const struct search *search, json_t *taken, struct error *err)
{
	const struct ip_owner everyone = { search->claims->options.host.driver, NULL };
	json_auto_t *reservations = NULL;
	const json_t *reservation;
	size_t index;
	int rc = api_ip_list(search->claims->options.api, &everyone, search->deadline, &reservations, err);

	json_array_foreach(reservations, index, reservation) {
		if (!text_equal(json_text_at(reservation, "claimUid"), search->record->uid))
			json_object_set_new(taken, json_text_at(reservation, "address"), json_true());
	}
	return rc;
}

/* Each claim starts at a place of its own, so that nodes seldom collide and a retry finds its own. */
static int find_address(const struct search *search, const char *key, struct ip *ret, struct error *err)
{
	const struct address_pool *pool = search->pool;
	AUTO_FREE char *seed = xasprintf("%s/%s", key, search->record->uid);
	uint64_t size = pool_size(pool), start = (text_hash(seed) >> 8) % size, collisions = 0;
	json_auto_t *taken = json_object();

	for (uint64_t i = 0; i < size; i++) {
		*ret = ip_add(&pool->first, (start + i) % size);
		if (json_object_get(taken, ip_text(ret).text))
			continue;

		int rc = try_address(search, ret, false, err);
		if (rc != -EEXIST)
			return rc;
		if (++collisions == BLIND_TRIES && (rc = list_taken(search, taken, err)) < 0)
			return rc;
	}
	return error_set(err, -EADDRNOTAVAIL,
			 "it is full: all of %s-%s is taken (see `kubectl get ipaddresses`)",
			 ip_text(&pool->first).text, ip_text(&pool->last).text);
}

static int reserve_one(const struct search *search, struct record_device *device,
		       const struct record_device *earlier, struct error *err)
{
	struct ip ip;
	int rc = earlier && pool_address_of(earlier, &ip) ? try_address(search, &ip, true, err) : -EEXIST;

	if (rc == -EEXIST)
		rc = find_address(search, device->key, &ip, err);
	if (rc < 0)
		return error_wrap(err, rc, "address pool \"%s\"", search->pool->name);

	ip.prefix = search->pool->subnet.prefix;
	nic_settings_set_pool_address(&device->settings, ip_cidr(&ip).text,
				      search->pool->has_gateway ? ip_text(&search->pool->gateway).text
								: NULL);
	return 0;
}

int addresses_reserve(const struct claims *claims, const struct node_config *config, struct record *record,
		      const struct record *earlier, msec_t deadline, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];
		const struct nic_settings *settings = &device->settings;
		const char *name = settings->interface.pool;

		if (!name || settings->attach != ATTACH_POD)
			continue;

		const struct search search = { claims, record, node_config_pool(config, name), deadline };
		if (!search.pool)
			return error_set(err, -ENOENT,
					 "interface.pool: this node's config has no address pool \"%s\"",
					 name);
		rc = reserve_one(&search, device,
				 earlier && i < earlier->device_count ? &earlier->devices[i] : NULL, err);
	}
	return rc;
}

static bool is_unused(const char *state_dir, const char *uid, const struct ip *ip)
{
	AUTO(drop_record) struct record *record = NULL;
	struct error err;
	int rc = record_load(state_dir, uid, &record, &err);

	return rc == -ENOENT || (rc == 0 && !record_has(record, ip));
}

static int release_if_unused(const struct claims *claims, const json_t *reservation, struct error *err)
{
	const char *state_dir = claims->options.state_dir;
	const char *uid = json_text_at(reservation, "claimUid"),
		   *address = json_text_at(reservation, "address");
	struct ip ip;

	if (!uid || !address || !claim_uid_is_valid(uid) || ip_parse(address, &ip) < 0 ||
	    !is_unused(state_dir, uid, &ip))
		return 0;

	/* A prepare that is under way has its address before its record. */
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, uid, clock_now() + SWEEP_CALL_TIME, err);
	if (lock < 0 || !is_unused(state_dir, uid, &ip))
		return lock < 0 ? lock : 0;

	int rc = api_ip_release(claims->options.api, reservation, clock_now() + SWEEP_CALL_TIME, err);
	if (rc == 0)
		log_info("gave back address %s of claim %s", address, uid);
	return rc;
}

void addresses_give_back(struct claims *claims, const struct record *record)
{
	if (addresses_from_pool(record)) {
		claims->may_owe_addresses = true;
		background_task_request(claims->addresses, 0);
	}
}

/* On such a node, an overlapping daemon or `nicdra release` can leave an address behind at any time. */
static bool has_pools(const struct claims *claims)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	AUTO(drop_device_list)
	struct device_list *devices = inventory_list(claims->options.inventory, &config);

	return devices && node_config_has_pools(config);
}

int addresses_sweep(void *context, struct error *err)
{
	struct claims *claims = context;
	const struct ip_owner owner = this_node(claims);
	json_auto_t *reservations = NULL;
	const json_t *reservation;
	size_t index;

	bool owed = atomic_exchange(&claims->may_owe_addresses, false);
	if (claims->has_no_addresses && !owed && !has_pools(claims))
		return 0;

	int rc = api_ip_list(claims->options.api, &owner, clock_now() + SWEEP_CALL_TIME, &reservations, err);

	claims->has_no_addresses = rc == 0 && json_array_size(reservations) == 0;
	/* A node that uses no pools needs neither the API nor leave to use it. But an API server that is
	 * starting refuses everyone for a moment, so the next period asks again. */
	if (rc == -EOPNOTSUPP || (rc == -EPERM && !owed))
		return 0;
	json_array_foreach(reservations, index, reservation)
		rc = release_if_unused(claims, reservation, err) ?: rc;
	if (rc == 0)
		return 0;
	if (owed)
		claims->may_owe_addresses = true;
	return error_wrap(err, rc, "give back unused addresses");
}
