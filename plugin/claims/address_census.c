#include "plugin/claims/address_census.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/background_task.h"
#include "base/log.h"
#include "base/thread.h"
#include "plugin/claims/address_set.h"

/* A pool is crowded once others have one in this many of its addresses, and until they have half of that.
 * Below it, a count after each rare collision costs the API server less than sending every change to every
 * node. */
#define CROWDED 64
#define ONE_PAGE 500
#define LARGE_CLUSTER 5000 /* addresses: too many to count again for each pod that waits for a full pool */
#define COUNT_TIME 60000
#define RECENT 60000
#define RESUME_SPREAD (5 * 60 * 1000) /* All nodes lose their watch at once when an API server stops. */
#define NO_PERIOD (NEVER / 2)

struct census_tally {
	struct address_set taken; /* A flag means left behind. */
	struct node_config *config;
	uint64_t *in_pools; /* how many of them each of its pools has */
	bool left_behind;
};

struct address_census {
	struct claims *claims;
	int wake_fd; /* ends the wait on the watch */
	atomic_bool stopping, wanted;

	pthread_mutex_t mutex;
	pthread_cond_t counted;
	struct background_task *task;
	struct census_tally known, next; /* The second has a config only during a count. */
	unsigned begun, ended, shown;    /* Counts are numbered from 1; known comes from the last of these. */
	msec_t shown_at;
	bool following;
	int failure; /* of the count that ended last */
	struct error cause;
};

static void tally_clear(struct census_tally *tally)
{
	address_set_clear(&tally->taken);
	node_config_unref(tally->config);
	free(tally->in_pools);
	*tally = (struct census_tally){ 0 };
}

static void on_reservation(void *context, const struct ip_reservation *reservation, bool deleted)
{
	struct address_census *census = context;
	bool taken = !deleted && reservation->keeper != IP_OF_THIS_NODE;
	bool left = taken && reservation->keeper == IP_OF_DELETED_NODE;
	const struct address_pool *pool;
	WITH_MUTEX(&census->mutex);
	struct census_tally *tally = census->next.config ? &census->next : &census->known;
	int change = address_set_put(&tally->taken, &reservation->ip,
				     left    ? ADDRESS_FLAGGED
				     : taken ? ADDRESS_PRESENT
					     : ADDRESS_ABSENT);

	tally->left_behind |= left;
	for (size_t i = 0; change && (pool = node_config_pool_at(tally->config, i)); i++)
		tally->in_pools[i] += address_pool_has(pool, &reservation->ip) ? change : 0;
}

/* No other node draws from this node's piece of a perNode pool. */
static bool has_crowded_pool(const struct census_tally *tally, uint64_t one_in)
{
	const struct address_pool *pool;

	for (size_t i = 0; (pool = node_config_pool_at(tally->config, i)); i++) {
		if (!pool->piece_prefix && tally->in_pools[i] &&
		    tally->in_pools[i] * one_in >= address_pool_size(pool))
			return true;
	}
	return false;
}

static struct node_config *present_config(const struct address_census *census)
{
	struct node_config *config = NULL;

	device_list_unref(inventory_list(census->claims->options.inventory, &config));
	return config;
}

static void start_tally(struct address_census *census, struct node_config *config)
{
	size_t pools = 0;
	WITH_MUTEX(&census->mutex);

	while (node_config_pool_at(config, pools))
		pools++;
	tally_clear(&census->next);
	census->next.config = node_config_ref(config);
	census->next.in_pools = xcalloc(pools + 1, sizeof(*census->next.in_pools));
}

/* Leaves *watcher at the end of what exists. */
static int count(struct address_census *census, struct ip_observer *observer, struct watcher **watcher,
		 struct error *err)
{
	AUTO(drop_node_config) struct node_config *config = present_config(census);
	msec_t deadline = clock_now() + COUNT_TIME;
	eventfd_t wakes;
	int rc = 0;

	if (!config)
		return error_set(err, -EAGAIN, "the node config is not in force yet");
	start_tally(census, config);
	*watcher = watcher_new(census->claims->options.api);
	api_ip_stream(observer, *watcher);
	while (rc == 0 && !census->stopping && !watcher_has_caught_up(*watcher)) {
		rc = clock_until(deadline) ? watcher_wait(*watcher, census->wake_fd, deadline, err)
					   : error_set(err, -EAGAIN, "it takes too long");
		eventfd_read(census->wake_fd, &wakes);
	}
	if (census->stopping)
		return error_set(err, -ECANCELED, "the daemon is stopping");
	if (rc == 0)
		return 0;

	log_debug("cannot stream the reserved addresses, and will list them: %s", err->text);
	start_tally(census, config);
	watcher_free(*watcher);
	*watcher = watcher_new(census->claims->options.api);
	return api_ip_watch(observer, IP_SCOPE_CLUSTER, *watcher, err);
}

static void begin_count(struct address_census *census)
{
	WITH_MUTEX(&census->mutex);
	census->wanted = false;
	census->begun++;
}

static void end_count(struct address_census *census, int rc, const struct error *err)
{
	WITH_MUTEX(&census->mutex);

	census->ended = census->begun;
	census->failure = rc;
	if (rc == 0) {
		tally_clear(&census->known);
		census->known = census->next;
		census->next = (struct census_tally){ 0 };
		census->shown = census->ended;
		census->shown_at = clock_now();
		census->following = has_crowded_pool(&census->known, CROWDED);
	} else {
		census->cause = *err;
		tally_clear(&census->next);
	}
	pthread_cond_broadcast(&census->counted);
}

static bool goes_on_following(struct address_census *census, int rc)
{
	AUTO(drop_node_config) struct node_config *config = present_config(census);
	WITH_MUTEX(&census->mutex);

	census->following &= rc == 0 && !census->stopping && !census->wanted && config &&
			     node_config_has_pools(config) && has_crowded_pool(&census->known, 2 * CROWDED);
	return census->following;
}

static int run(void *context, struct error *err)
{
	struct address_census *census = context;
	struct ip_observer observer = { census->claims->ip_client, on_reservation, census };
	AUTO(drop_watcher) struct watcher *watcher = NULL;
	eventfd_t wakes;

	begin_count(census);

	int rc = count(census, &observer, &watcher, err);
	end_count(census, rc, err);
	while (goes_on_following(census, rc)) {
		rc = watcher_wait(watcher, census->wake_fd, NEVER, err);
		eventfd_read(census->wake_fd, &wakes);
	}
	if (rc < 0)
		log_debug("cannot follow the cluster's reserved addresses: %s", err->text);
	if (rc == -EAGAIN || rc == -ESTALE)
		background_task_request(census->task, arc4random_uniform(RESUME_SPREAD));
	return 0;
}

struct address_census *address_census_new(struct claims *claims)
{
	struct address_census *census = xcalloc(1, sizeof(*census));

	census->claims = claims;
	census->wake_fd = -1;
	pthread_mutex_init(&census->mutex, NULL);
	pthread_cond_init(&census->counted, NULL);
	return census;
}

void address_census_stop(struct address_census *census)
{
	pthread_mutex_lock(&census->mutex);
	census->stopping = true;
	pthread_cond_broadcast(&census->counted);
	pthread_mutex_unlock(&census->mutex);
	if (census->task)
		eventfd_write(census->wake_fd, 1);
	background_task_stop(census->task);
}

void address_census_free(struct address_census *census)
{
	tally_clear(&census->known);
	drop_fd(&census->wake_fd);
	free(census);
}

enum census_entry address_census_look_up(struct address_census *census, const struct ip *ip)
{
	WITH_MUTEX(&census->mutex);
	enum address_membership found = address_set_get(&census->known.taken, ip);

	return found == ADDRESS_FLAGGED   ? CENSUS_LEFT_BEHIND
	       : found == ADDRESS_PRESENT ? CENSUS_TAKEN
					  : CENSUS_FREE;
}

unsigned address_census_mark(struct address_census *census)
{
	WITH_MUTEX(&census->mutex);
	return census->begun;
}

/* The mutex is held in these two. */
static int ask_for_count(struct address_census *census, struct error *err)
{
	if (census->wake_fd < 0)
		census->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (census->wake_fd < 0)
		return error_sys(err, -errno, "create an eventfd");

	int rc = census->task ? 0
			      : background_task_start("address-census", run, census, NO_PERIOD, &census->task,
						      err);
	if (rc < 0 || census->wanted)
		return rc;
	census->wanted = true;
	background_task_request(census->task, 0);
	eventfd_write(census->wake_fd, 1);
	return 0;
}

static int await_count_after(struct address_census *census, unsigned mark, msec_t deadline, struct error *err)
{
	if (census->stopping)
		return error_set(err, -ECANCELED, "the daemon is stopping");
	if (census->shown > mark)
		return 0;

	bool under_way = census->begun > mark && census->begun > census->ended;
	unsigned number = census->begun + !under_way;
	int rc = under_way ? 0 : ask_for_count(census, err);

	while (rc == 0 && census->ended < number && !census->stopping && clock_until(deadline) > 0)
		thread_wait_until(&census->counted, &census->mutex, deadline);
	if (rc < 0 || census->shown > mark)
		return rc;
	if (census->ended < number)
		return error_set(err, -EAGAIN, "the API server has yet to list the reserved addresses");
	*err = census->cause;
	return census->failure;
}

int address_census_await(struct address_census *census, enum census_need need, unsigned mark, msec_t deadline,
			 struct error *err)
{
	WITH_MUTEX(&census->mutex);

	/* The count under way may end in following, and asking for another would close its stream. */
	if (need != CENSUS_ANY && census->begun > census->ended) {
		unsigned under_way = census->begun;
		int rc = await_count_after(census, census->ended, deadline, err);

		if (census->ended < under_way || (rc < 0 && under_way > mark))
			return rc;
	}
	if (census->following && (need != CENSUS_PROOF || census->known.taken.count >= LARGE_CLUSTER))
		return 0;
	return await_count_after(census, need == CENSUS_ANY ? 0 : mark, deadline, err);
}

bool address_census_spares_list(struct address_census *census, msec_t deadline)
{
	AUTO(drop_node_config) struct node_config *config = present_config(census);
	struct error ignored; /* The list will say it. */
	WITH_MUTEX(&census->mutex);
	bool current = config == census->known.config &&
		       (census->following || clock_now() - census->shown_at < RECENT);

	if ((!census->shown || (census->known.taken.count > ONE_PAGE && !current)) &&
	    await_count_after(census, census->ended, deadline, &ignored) < 0)
		return false;

	bool spares = census->known.taken.count > ONE_PAGE && !census->known.left_behind;
	census->known.left_behind = false;
	return spares;
}
