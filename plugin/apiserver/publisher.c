/* The thread works in rounds: list the Node and the slices, then watch both and keep the slices right until
 * something fails. Every failure has the one remedy, a pause and a new round. */
#include "plugin/apiserver/publisher.h"

#include <malloc.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/node_report.h"
#include "plugin/apiserver/slice_pool.h"
#include "plugin/apiserver/watch.h"
#include "plugin/config/node_selector.h"
#include "plugin/model/offer.h"
#include "state/locks.h"

#define DISCOVERY_TIMEOUT_MS 30000
#define ROUND_MS (30 * 60 * 1000) /* and up to as long again: a new list covers for a lost event */
#define CALM_MS 10000             /* After this long without trouble, waits start from the shortest. */
#define LOCK_POLL_MS 200

struct publisher {
	struct api *api;
	struct publisher_options options;
	pthread_t thread;
	int wake_fd;
	atomic_bool stopping, registered;

	pthread_mutex_t mutex;
	struct device_list *latest; /* not yet seen by the thread */
	struct node_config *config; /* or NULL */
	bool pools_stale;
	struct device_list *closed_offers; /* or NULL */

	/* The thread's own. */
	struct device_list *devices;
	struct slice_pool pool;
	char *node_uid; /* NULL while there is no Node */
	json_t *labels, *address_pools;
	int lock_fd;
	msec_t sync_at;  /* or NEVER */
	msec_t first_at; /* until when a node that has no slices gets none; 0 once the driver is registered */
	msec_t repair_backoff, last_repair;
	bool announced; /* The log says that the pool is published. */
	int reported;   /* the code of the fault that the log says we have, or 0 */
};

static void on_node(void *context, const json_t *node, bool deleted)
{
	struct publisher *publisher = context;
	const char *uid = deleted ? NULL : json_text_at(node, "metadata.uid");
	json_auto_t *labels = node_selector_labels(node);

	if (!text_equal(uid, publisher->node_uid)) {
		free(publisher->node_uid);
		publisher->node_uid = xstrdup(uid);
		publisher->sync_at = 0;
	}
	if (deleted || json_equal(labels, publisher->labels))
		return;
	json_decref(publisher->labels);
	publisher->labels = json_deep_copy(labels);
	if (publisher->options.labels_changed)
		publisher->options.labels_changed(publisher->options.context, labels);

	WITH_MUTEX(&publisher->mutex);
	publisher->pools_stale = true;
}

/* Repairs slow down while they keep being needed, so that a fight with another writer stays cheap. */
static void on_slice(void *context, const json_t *slice, bool deleted)
{
	struct publisher *publisher = context;
	msec_t now = clock_now();

	if (!slice_pool_observe(&publisher->pool, slice, deleted) || publisher->sync_at != NEVER)
		return;
	if (now - publisher->last_repair > CALM_MS)
		publisher->repair_backoff = 0;
	publisher->last_repair = now;
	publisher->sync_at = now + clock_backoff(&publisher->repair_backoff, 20, 3000);
}

/* With the mutex held. */
static void update_pools(struct publisher *publisher)
{
	if (!publisher->pools_stale || !publisher->config)
		return;

	json_auto_t *old = publisher->address_pools;

	publisher->pools_stale = false;
	publisher->address_pools = node_report_pools(publisher->config, publisher->labels);
	if (old != publisher->address_pools && !json_equal(old, publisher->address_pools))
		publisher->sync_at = 0;
}

static void drain_events(struct publisher *publisher)
{
	eventfd_t count;

	eventfd_read(publisher->wake_fd, &count);
	if (publisher->first_at && publisher->registered) {
		if (publisher->sync_at == publisher->first_at)
			publisher->sync_at = 0;
		publisher->first_at = 0;
	}

	WITH_MUTEX(&publisher->mutex);
	update_pools(publisher);
	if (publisher->latest) {
		/* Every prepare brings a new list, and rendering the slices costs more than a prepare. */
		if (!publisher->devices || !offers_unchanged(publisher->devices, publisher->latest))
			publisher->sync_at = 0;
		device_list_unref(publisher->devices);
		publisher->devices = TAKE(publisher->latest);
	}
}

/* -ETIMEDOUT while another daemon has it. */
static int take_lock(struct publisher *publisher, struct error *err)
{
	if (publisher->lock_fd >= 0)
		return 0;
	publisher->lock_fd = state_lock(publisher->options.state_dir, LOCK_PUBLISHER, NULL, 0, err);
	if (publisher->lock_fd >= 0 && publisher->options.took_lock)
		publisher->options.took_lock(publisher->options.context);
	return MIN(publisher->lock_fd, 0);
}

static void report(struct publisher *publisher, int rc, const struct error *err)
{
	bool quiet = rc == publisher->reported || rc == -ECANCELED;

	log_write(quiet ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
		  "cannot keep the node's devices published, will retry: %s", err->text);
	publisher->reported = rc;
	publisher->announced = false;
}

static void note_closed_offers(struct publisher *publisher)
{
	struct device_list *list = publisher->devices;
	bool any = false;

	for (size_t i = 0; !(publisher->pool.form.features & SLICE_TAINTS) && i < list->count; i++)
		any = any || offer_is_for_holders(list->devices[i]);

	WITH_MUTEX(&publisher->mutex);
	device_list_unref(publisher->closed_offers);
	publisher->closed_offers = any ? device_list_ref(list) : NULL;
}

static int sync_pool(struct publisher *publisher, struct error *err)
{
	struct slice_pool *pool = &publisher->pool;

	publisher->sync_at = NEVER;
	if (!publisher->devices || !publisher->node_uid)
		return 0;
	/* A pending pod would reach a kubelet that does not know the driver, and tries again only a minute
	 * later. */
	if (!pool->count && clock_until(publisher->first_at) > 0) {
		log_debug("the node's first slices wait for the kubelet to register the driver");
		publisher->sync_at = publisher->first_at;
		return 0;
	}

	int writes =
		slice_pool_sync(pool, publisher->devices, publisher->address_pools, publisher->node_uid, err);
	if (writes < 0)
		return writes;
	note_closed_offers(publisher);
	if (writes > 0 || !publisher->announced)
		log_info("published %zu devices in %zu ResourceSlices (" RESOURCE_GROUP "/%s, %d write%s)",
			 pool->offered, pool->count, pool->form.version->name, writes,
			 writes == 1 ? "" : "s");
	publisher->announced = true;
	malloc_trim(0); /* The JSON is gone, but glibc would keep its pages. */
	return 0;
}

static int watch_node(struct publisher *publisher, struct watcher *watcher, struct error *err)
{
	const char *node = publisher->options.node;
	AUTO_FREE char *path = xasprintf("/api/v1/nodes?fieldSelector=metadata.name%%3D%s", node);

	free(TAKE(publisher->node_uid));

	int rc = watcher_add(watcher, &(struct watch_options){ path, node, on_node, publisher }, err);
	return rc < 0 ? error_wrap(err, rc, "read node %s", node) : 0;
}

static int watch_slices(struct publisher *publisher, struct watcher *watcher,
			const struct resource_version *version, struct error *err)
{
	AUTO_FREE char *path = slice_pool_restart(&publisher->pool, version);

	publisher->sync_at = 0;

	int rc = watcher_add(watcher, &(struct watch_options){ path, NULL, on_slice, publisher }, err);
	return rc < 0 ? error_wrap(err, rc, "list ResourceSlices") : 0;
}

static void note_health(struct publisher *publisher, const struct watcher *watcher)
{
	struct error err;

	if (!watcher_is_live(watcher))
		return;
	if (!publisher->node_uid && publisher->reported != -ENODEV)
		report(publisher,
		       error_set(&err, -ENODEV, "the cluster has no node \"%s\"; check --node-name",
				 publisher->options.node),
		       &err);
	else if (publisher->node_uid)
		publisher->reported = 0;
}

/* Returns 0 when it is time to stop or to list again. */
static int run_round(struct publisher *publisher, struct error *err)
{
	AUTO(drop_watcher) struct watcher *watcher = watcher_new(publisher->api);
	struct api_request like = { .once = true, .deadline = clock_now() + DISCOVERY_TIMEOUT_MS };
	msec_t end = clock_now() + ROUND_MS + arc4random_uniform(ROUND_MS);
	const struct resource_version *version = NULL;
	bool writing = false;
	int rc = watch_node(publisher, watcher, err);

	rc = rc ?: api_resource_version(publisher->api, &like, &version, err);

	while (rc == 0 && clock_until(end) > 0) {
		drain_events(publisher);
		if (publisher->stopping)
			break;

		/* The slices are listed only under the lock, so the list has all that its last holder wrote.
		 */
		if (!writing && !version->kubelet_publishes) {
			rc = take_lock(publisher, err);
			writing = rc == 0;
			if (writing)
				rc = watch_slices(publisher, watcher, version, err);
			else if (rc == -ETIMEDOUT)
				rc = 0;
		}
		if (rc == 0 && writing && clock_until(publisher->sync_at) == 0)
			rc = sync_pool(publisher, err);
		if (rc < 0)
			break;

		note_health(publisher, watcher);
		api_trim(publisher->api);

		msec_t warm_at = api_keep_warm(publisher->api), next = MIN(end, warm_at);
		msec_t due = writing ? publisher->sync_at : clock_now() + LOCK_POLL_MS;
		rc = watcher_wait(watcher, publisher->wake_fd,
				  version->kubelet_publishes ? next : MIN(next, due), err);
	}
	return rc;
}

static void pause_until(struct publisher *publisher, msec_t deadline)
{
	struct pollfd wake = { .fd = publisher->wake_fd, .events = POLLIN };

	while (!publisher->stopping && clock_until(deadline) > 0) {
		poll(&wake, 1, clock_until(deadline));
		drain_events(publisher);
	}
}

static void *run(void *argument)
{
	struct publisher *publisher = argument;
	msec_t backoff = 0;

	while (!publisher->stopping) {
		msec_t start = clock_now();
		struct error err;
		int rc = run_round(publisher, &err);
		/* Someone else wrote first, or the watch fell behind. Anything else may be a new server. */
		bool raced = rc == -EEXIST || rc == -ENOENT || rc == -ESTALE;

		if (rc == 0)
			continue;
		if (clock_now() - start > CALM_MS && !publisher->reported)
			backoff = 0;
		if (raced && backoff < 1000)
			log_debug("listing again: %s", err.text);
		else
			report(publisher, rc, &err);
		if (!raced) {
			api_new_epoch(publisher->api);
			features_forget(&publisher->pool.features);
		}
		pause_until(publisher, api_retry_time(publisher->api, &backoff));
	}
	return NULL;
}

static void publisher_free(struct publisher *publisher)
{
	if (!publisher)
		return;
	drop_fd(&publisher->lock_fd);
	drop_fd(&publisher->wake_fd);
	device_list_unref(publisher->latest);
	device_list_unref(publisher->devices);
	device_list_unref(publisher->closed_offers);
	slice_pool_clear(&publisher->pool);
	node_config_unref(publisher->config);
	json_decref(publisher->address_pools);
	json_decref(publisher->labels);
	free(publisher->node_uid);
	free(publisher);
}
DEFINE_DROP(publisher, struct publisher, publisher_free)

int publisher_start(struct api *api, const struct publisher_options *options, struct publisher **ret,
		    struct error *err)
{
	/* Both go into URLs as they are. */
	if (!text_is_dns_subdomain(options->node) || !text_is_dns_subdomain(options->driver))
		return error_set(err, -EINVAL, "the node's and the driver's names must be DNS subdomains");

	AUTO(drop_publisher) struct publisher *publisher = xcalloc(1, sizeof(*publisher));

	publisher->api = api;
	publisher->options = *options;
	publisher->lock_fd = -1;
	publisher->first_at = clock_now() + options->registration_wait;
	pthread_mutex_init(&publisher->mutex, NULL);
	slice_pool_init(&publisher->pool, api, options->driver, options->node);
	publisher->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (publisher->wake_fd < 0)
		return error_sys(err, -errno, "create an eventfd");

	int rc = thread_start("publisher", run, publisher, &publisher->thread, err);
	if (rc == 0)
		*ret = TAKE(publisher);
	return rc;
}

void publisher_set_devices(struct publisher *publisher, struct device_list *list)
{
	WITH_MUTEX(&publisher->mutex);
	device_list_unref(publisher->latest);
	publisher->latest = device_list_ref(list);
	eventfd_write(publisher->wake_fd, 1);
}

void publisher_set_config(struct publisher *publisher, struct node_config *config)
{
	WITH_MUTEX(&publisher->mutex);
	if (publisher->config == config)
		return;
	node_config_unref(publisher->config);
	publisher->config = node_config_ref(config);
	publisher->pools_stale = true;
	eventfd_write(publisher->wake_fd, 1);
}

void publisher_set_registered(struct publisher *publisher)
{
	publisher->registered = true;
	eventfd_write(publisher->wake_fd, 1);
}

struct device_list *publisher_closed_offers(struct publisher *publisher)
{
	WITH_MUTEX(&publisher->mutex);
	return publisher->closed_offers ? device_list_ref(publisher->closed_offers) : NULL;
}

void publisher_stop(struct publisher *publisher)
{
	if (!publisher)
		return;
	publisher->stopping = true;
	eventfd_write(publisher->wake_fd, 1);
	pthread_join(publisher->thread, NULL);
	publisher_free(publisher);
}
