#include "plugin/claims/address_search.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/background_task.h"
#include "base/file.h"
#include "base/string_set.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/workers.h"
#include "netlink/local_addresses.h"
#include "plugin/apiserver/claim.h"
#include "plugin/claims/address_census.h"
#include "plugin/claims/address_markers.h"
#include "plugin/claims/address_sweep.h"
#include "plugin/claims/addresses.h"

#define ORDINAL_ROOM 256 /* A pool's first addresses go last, since byOrdinal may want them. */
#define GUESSES 4096     /* in memory */
#define COLLISIONS_PER_COUNT 8
#define COLLISIONS_MAX 32
/* Each try at what a deleted node has left costs three requests, and is in vain while its claim is there. */
#define LEFT_BEHIND_TRIES 4
#define GIVE_BACK_WAIT 2000
#define CENSUS_WAIT 60000
#define SUCCESSION_WAIT 20000
#define SUCCESSION_GRACE 1000 /* A deleted pod's claim is freed about when its successor is made. */
#define NEVER_CROWDED ((uint64_t)1 << 24) /* addresses: a pool with more is not worth waiting for a count */

/* What the prepares share. */
struct address_burst {
	pthread_mutex_t mutex;
	struct node_config *marked_for; /* every record's addresses have their markers under this config */
};

struct address_burst *address_burst_new(void)
{
	struct address_burst *burst = xcalloc(1, sizeof(*burst));

	pthread_mutex_init(&burst->mutex, NULL);
	return burst;
}

void address_burst_free(struct address_burst *burst)
{
	node_config_unref(burst->marked_for);
	free(burst);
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

enum address_past {
	PAST_UNKNOWN,
	PAST_RECORDED,    /* A saved record has it, so no sweep has tried to delete it. */
	PAST_JUST_MARKED, /* It had no marker until the caller made one. */
};

/* -EEXIST: that one is not to be had. */
static int reserve(struct address_search *search, const struct ip *ip, enum address_past past,
		   struct error *err)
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
	bool marked_now =
		past == PAST_JUST_MARKED || address_marker_create(record->state_dir, ip, record->uid);

	search->claimant.rival = (struct ip_reservation){ 0 };
	rc = api_ip_reserve(search->claims->ip_client, &search->claimant, ip, past == PAST_RECORDED, err);
	/* One that was found may serve a pod whose record is lost, so a failure of this prepare must not free
	 * it. */
	if (rc == IP_CREATED)
		address_marker_write(record->state_dir, ip, record->uid);
	else if (marked_now)
		address_marker_remove(record->state_dir, ip, record->uid);
	if (rc != -EOPNOTSUPP)
		search->claims->may_have_addresses = true;
	return rc < 0 ? rc : 0;
}

/* The host is asked anew for each address, since a link may have brought one back a moment ago. */
static int draw(struct address_search *search, const struct ip *ip, enum address_past past, struct error *err)
{
	int rc = local_address_exists(ip, err);

	if (rc == 0)
		return reserve(search, ip, past, err);
	search->host_addresses += rc > 0;
	if (past == PAST_JUST_MARKED)
		address_marker_remove(search->record->state_dir, ip, search->record->uid);
	return rc < 0 ? rc : error_set(err, -EEXIST, "%s is an address of this node", ip_text(ip).text);
}

bool address_search_may_give(const struct address_search *search, const struct address_pool *pool,
			     const struct ip *ip)
{
	return address_pool_has(pool, ip) && !node_config_pool_with_gateway(search->config, ip) &&
	       !record_has_address(search->record, ip);
}

/* Leaves at least half of the call's time to the rest of it. */
static msec_t within(const struct address_search *search, msec_t wait)
{
	return clock_now() + MIN(wait, clock_until(search->claimant.deadline) / 2);
}

/* A pod that replaces another may come before the sweep has given the old one's address back. */
static void await_give_back(const struct record *record, const struct ip *ip, msec_t give_up)
{
	msec_t pause = 0;

	while (clock_until(give_up) > 0) {
		AUTO_FREE char *holder = address_marker_read(record->state_dir, ip);

		if (!holder || text_equal(holder, record->uid) || record_exists(record->state_dir, holder))
			return;
		workers_sleep(clock_backoff(&pause, 5, 100));
	}
}

/* Whether the claim that has the address has lost its devices, so that only its node has yet to let go. */
static bool holder_is_leaving(const struct address_search *search, const struct ip *ip)
{
	const struct claims_options *options = &search->claims->options;
	const struct ip_reservation *rival = &search->claimant.rival;
	AUTO_FREE char *uid = address_marker_read(options->state_dir, ip);
	struct claim_ref claim = ip_reservation_claim(rival);
	AUTO_FREE char *names = uid ? address_holder_read(options->state_dir, uid, &claim) : NULL;
	struct error ignored;

	if (!names && (ip_compare(&rival->ip, ip) != 0 || rival->keeper == IP_OF_OTHER_MANAGER))
		return false;
	return !text_equal(claim.uid, search->record->uid) &&
	       api_claim_has_left(options->api, options->host.driver,
				  names ? options->host.node : rival->node_label, &claim,
				  search->claimant.deadline, &ignored) > 0;
}

typedef int address_getter(struct address_search *search, const struct ip *ip, enum address_past past,
			   struct error *err);

/* The kubelet lets a minute pass before it repeats a prepare, so a short wait here starts the pod much
 * sooner. The holder has grace to show that it is leaving. */
static int succeed_to(struct address_search *search, const struct ip *ip, address_getter *get, msec_t grace,
		      struct error *err)
{
	const struct ip_reservation *rival = &search->claimant.rival;
	msec_t give_up = within(search, SUCCESSION_WAIT), grace_ends = within(search, grace), pause = 0;
	bool leaving = false;
	int rc;

	await_give_back(search->record, ip, within(search, GIVE_BACK_WAIT));
	while ((rc = get(search, ip, PAST_UNKNOWN, err)) == -EEXIST) {
		if (!leaving && holder_is_leaving(search, ip)) {
			leaving = true;
			background_task_request(search->claims->orphans, 0);
		}
		if (clock_until(leaving ? give_up : grace_ends) == 0)
			break;
		workers_sleep(clock_backoff(&pause, 200, 2000));
	}
	if (rc != -EEXIST || !leaving || ip_compare(&rival->ip, ip) != 0 || rival->keeper != IP_OF_OTHER_NODE)
		return rc;

	struct error taken = *err;
	return error_set(err, rc,
			 "%s; if that node is down, delete its Node or run `kubectl delete ipaddress %s`",
			 taken.text, ip_text(ip).text);
}

int address_search_take(struct address_search *search, const struct ip *ip, bool waits, struct error *err)
{
	search->claimant.takes_over = true;
	return waits ? succeed_to(search, ip, reserve, 0, err) : reserve(search, ip, PAST_UNKNOWN, err);
}

int address_search_draw(struct address_search *search, const struct ip *ip, struct error *err)
{
	search->claimant.takes_over = true;
	return succeed_to(search, ip, draw, SUCCESSION_GRACE, err);
}

int address_search_keep(struct address_search *search, const struct ip *ip, struct error *err)
{
	search->claimant.takes_over = false;
	return draw(search, ip, PAST_RECORDED, err);
}

/* The search of one pool. Its functions return -EEXIST while nothing has been found. */
struct pool_walk {
	struct address_search *search;
	const struct address_pool *pool;
	struct address_census *census;
	unsigned mark;
	uint64_t size;
	struct ip found;
	struct string_set tried;
	unsigned collisions;
	bool may_be_crowded;
	bool met_others; /* Some of the pool is reserved elsewhere. */

	/* Only the last pass waits for what is being given back, and tries what has been left behind. */
	bool last;
	msec_t give_back_until;
	unsigned left_behind_tries;
};

static void walk_clear(struct pool_walk *walk)
{
	string_set_clear(&walk->tried);
}

/* Whether the address is worth a request. Making its marker keeps this node's other prepares off it. */
static bool is_promising(struct pool_walk *walk, const struct ip *ip, bool *ret_marked)
{
	const struct record *record = walk->search->record;
	enum census_entry entry = address_census_look_up(walk->census, ip);

	walk->met_others |= entry != CENSUS_FREE;
	if (entry == CENSUS_TAKEN || (entry == CENSUS_LEFT_BEHIND && walk->left_behind_tries == 0) ||
	    string_set_has(&walk->tried, ip_text(ip).text) ||
	    !address_search_may_give(walk->search, walk->pool, ip))
		return false;
	walk->left_behind_tries -= entry == CENSUS_LEFT_BEHIND;
	if (walk->last) {
		await_give_back(record, ip, walk->give_back_until);
		return true;
	}
	*ret_marked = address_marker_create(record->state_dir, ip, record->uid);

	AUTO_FREE char *holder = address_marker_read(record->state_dir, ip);
	return !holder || text_equal(holder, record->uid);
}

static int try_address(struct pool_walk *walk, const struct ip *ip, struct error *err)
{
	struct address_search *search = walk->search;
	const struct ip_reservation *rival = &search->claimant.rival;
	bool marked = false;

	if (!is_promising(walk, ip, &marked))
		return -EEXIST;
	string_set_add(&walk->tried, ip_text(ip).text);
	walk->found = *ip;

	int rc = draw(search, ip, marked ? PAST_JUST_MARKED : PAST_UNKNOWN, err);
	if (rc != -EEXIST || ip_compare(&rival->ip, ip) != 0 || rival->keeper == IP_OF_THIS_NODE)
		return rc;
	walk->met_others = true;
	if (++walk->collisions >= COLLISIONS_MAX)
		return error_set(err, -EAGAIN, "others took each of the %d addresses that seemed free",
				 COLLISIONS_MAX);
	if (walk->collisions % COLLISIONS_PER_COUNT != 1)
		return -EEXIST;

	unsigned mark = walk->collisions == 1 ? walk->mark : address_census_mark(walk->census);
	rc = address_census_await(walk->census, CENSUS_CURRENT, mark, within(search, CENSUS_WAIT), err);
	/* A count that is slow will serve the kubelet's next try. If there can be none, the walk goes on
	 * blindly. */
	return rc == -EAGAIN && walk->may_be_crowded ? rc : -EEXIST;
}

/* Tries the addresses with these indexes: some at random, so that nodes seldom collide however the free ones
 * lie, and then all in order. The same seed tries the same ones, so that a retry finds what it had reserved.
 */
static int walk_part(struct pool_walk *walk, uint64_t from, uint64_t count, uint64_t seed, struct error *err)
{
	unsigned short state[3] = { seed >> 16, seed >> 32, seed >> 48 };
	struct ip ip;
	int rc = -EEXIST;

	for (uint64_t i = 0; rc == -EEXIST && i < MIN(GUESSES, 4 * count); i++) {
		uint64_t guess = (uint64_t)(erand48(state) * (double)count);

		if (address_pool_at(walk->pool, from + guess, &ip))
			rc = try_address(walk, &ip, err);
	}

	bool more = address_pool_at(walk->pool, from, &ip);
	for (uint64_t i = 0; rc == -EEXIST && more && i < count; i++) {
		struct ip after = ip_add(&ip, 1);

		rc = try_address(walk, &ip, err);
		more = address_pool_next(walk->pool, &after, &ip);
	}
	return rc;
}

static int walk_pool(struct pool_walk *walk, uint64_t seed, struct error *err)
{
	uint64_t room = MIN(ORDINAL_ROOM, walk->size / 2);
	int rc = walk_part(walk, room, walk->size - room, seed, err);

	return rc == -EEXIST ? walk_part(walk, 0, room, seed, err) : rc;
}

static void note_own(void *context, const struct ip_reservation *reservation, bool deleted)
{
	struct pool_walk *walk = context;

	if (!deleted && address_search_may_give(walk->search, walk->pool, &reservation->ip))
		walk->found = reservation->ip;
}

/* The claim may have an address still, on a node that it has left. */
static int take_along(struct pool_walk *walk, struct error *err)
{
	struct address_search *search = walk->search;
	struct ip_observer observer = { search->claims->ip_client, note_own, walk };

	walk->found = (struct ip){ 0 };

	int rc = api_ip_list_of_claim(&observer, search->record->uid, search->claimant.deadline, err);
	search->claimant.takes_over = true;
	return rc ?: walk->found.family ? draw(search, &walk->found, PAST_UNKNOWN, err) : -EEXIST;
}

/* It starts anywhere, so that a retry tries others of the addresses that were left behind. */
static int walk_last(struct pool_walk *walk, struct error *err)
{
	struct address_search *search = walk->search;
	int rc = !walk->met_others ? 0
				   : address_census_await(walk->census, CENSUS_PROOF, walk->mark,
							  search->claimant.deadline, err);

	if (rc < 0)
		return rc;
	rc = walk->met_others ? take_along(walk, err) : -EEXIST;
	if (rc != -EEXIST)
		return rc;
	string_set_clear(&walk->tried);
	search->host_addresses = 0;
	walk->last = true;
	walk->give_back_until = within(search, GIVE_BACK_WAIT);
	walk->left_behind_tries = LEFT_BEHIND_TRIES;
	rc = walk_pool(walk, (uint64_t)arc4random() << 16, err);
	if (walk->left_behind_tries == 0)
		address_sweep_note_full_pool(search->claims->address_sweep);
	return rc;
}

int address_search_any(struct address_search *search, const struct address_pool *pool, bool shared,
		       struct ip *ret, struct error *err)
{
	struct address_census *census = address_sweep_census(search->claims->address_sweep);
	AUTO(walk_clear)
	struct pool_walk walk = { search, pool, census, address_census_mark(census),
				  .size = address_pool_size(pool) };
	AUTO_FREE char *seed = xasprintf("%s/%s", search->record->uid, pool->name);
	struct error ignored;
	int rc = mark_records(search, err);

	walk.may_be_crowded = shared && walk.size <= NEVER_CROWDED;
	if (rc == 0 && walk.may_be_crowded)
		address_census_await(census, CENSUS_ANY, 0, within(search, CENSUS_WAIT), &ignored);
	search->claimant.takes_over = false;
	rc = rc ?: walk_pool(&walk, text_hash(seed), err);
	if (rc == -EEXIST)
		rc = walk_last(&walk, err);
	*ret = walk.found;
	if (rc != -EEXIST)
		return rc;

	AUTO_FREE char *hosts = search->host_addresses == 0
					? xstrdup("")
					: xasprintf("; the host itself has %u of them, so use "
						    "interface.inherit, or take that off the host",
						    search->host_addresses);
	return error_set(err, -EADDRNOTAVAIL,
			 "it is full: all of %s-%s is taken, which is %" PRIu64 " address%s%s "
			 "(see `kubectl get ipaddresses -l nic.dra/pool=%s`)%s",
			 ip_text(&pool->first).text, ip_text(&pool->last).text, walk.size,
			 walk.size == 1 ? "" : "es", shared ? "" : " in this node's piece", pool->name,
			 hosts);
}
