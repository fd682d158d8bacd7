/* When to look at the host again: events, timers and the callers' news, coalesced into runs. */
#include "plugin/inventory/inventory.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "netlink/monitor.h"
#include "plugin/inventory/compose.h"
#include "plugin/inventory/expect.h"
#include "plugin/inventory/holds.h"
#include "plugin/inventory/pf_setup.h"
#include "plugin/inventory/shortfalls.h"
#include "plugin/inventory/switches.h"

#define QUIET_MS 30  /* A burst of events is over after this much silence, */
#define BURST_MS 300 /* or is acted on after this long. */
#define POLL_MS 750
#define RETRY_MS 1000
#define RESCAN_MS (5 * 60 * 1000)

struct inventory {
	struct inventory_options options;
	struct host host;
	int epoll, wake;
	struct monitor *monitor;

	struct node_config *next_config; /* waits for the labels that it needs */
	bool holds_stale;                /* They may have changed, or could not be had. */
	bool list_stale, setup_stale, scan_failed;
	bool polls_rdma_mode;
	bool events_lost;              /* since the last scan */
	msec_t burst_start, burst_end; /* 0 and NEVER outside one. Only this end is ever put off. */
	msec_t work_at, rescan_at, poll_at, wake_at, retry_at;

	pthread_mutex_t mutex;  /* guards these three, which only the inventory's thread changes */
	struct pf_setup *setup; /* NULL unless PFs are being changed */
	struct device_list *list;
	struct node_config *list_config;
};

static msec_t earlier(msec_t a, msec_t b)
{
	return a < b ? a : b;
}

static void work_within(struct inventory *inventory, msec_t delay)
{
	inventory->work_at = earlier(inventory->work_at, clock_now() + delay);
}

static void note_event(struct inventory *inventory)
{
	msec_t now = clock_now();

	inventory->burst_start = inventory->burst_start ?: now;
	inventory->burst_end = earlier(now + QUIET_MS, inventory->burst_start + BURST_MS);
}

static void on_link(void *context, const char *name)
{
	struct inventory *inventory = context;

	host_touch(&inventory->host, SYSFS_NET, name);
	note_event(inventory);
}

static void on_route(void *context, struct nlmsghdr *message)
{
	struct inventory *inventory = context;

	if (inventory->host.links)
		link_table_update(inventory->host.links, message, on_link, inventory);
}

static void on_device(void *context, const char *subsystem, const char *name)
{
	struct inventory *inventory = context;

	if (text_equal(subsystem, "net") || text_equal(subsystem, "infiniband")) {
		host_touch(&inventory->host, text_equal(subsystem, "net") ? SYSFS_NET : SYSFS_RDMA, name);
		note_event(inventory);
	} else if (text_equal(subsystem, "pci") || text_equal(subsystem, "auxiliary")) {
		AUTO_FREE char *id = xasprintf("bus/%s/devices/%s", subsystem, name);

		host_mark(&inventory->host, id);
		note_event(inventory);
	} else if (text_equal(subsystem, "module") && text_equal(name, "ib_uverbs")) {
		inventory_rescan(inventory);
	}
}

static void drain_events(struct inventory *inventory)
{
	const struct monitor_handlers handlers = { inventory, on_route, on_device };
	eventfd_t count;

	if (eventfd_read(inventory->wake, &count) == 0) {
		inventory->holds_stale = true;
		note_event(inventory);
	}
	if (switches_drain(&inventory->host))
		note_event(inventory);
	if (inventory->monitor && !monitor_read(inventory->monitor, &handlers)) {
		log_debug("some of the kernel's events were lost; reading everything again");
		inventory->events_lost = true;
		inventory->rescan_at = earlier(inventory->rescan_at, clock_now() + BURST_MS);
	}
}

static void ask_for_holds(struct inventory *inventory)
{
	const struct inventory_options *options = &inventory->options;
	const struct hold *holds = NULL;
	ssize_t count = options->holds ? options->holds(options->context, &holds) : 0;

	inventory->holds_stale = count < 0;
	if (count < 0)
		work_within(inventory, RETRY_MS);
	else
		holds_apply(&inventory->host, holds, count);
}

/* A claim is recorded before its device is touched, so holds that are asked for after reading sysfs explain
 * all that was missing there. A device whose hold has ended is read again, and then the same applies once
 * more. */
static void read_and_compose(struct inventory *inventory)
{
	struct host *host = &inventory->host;

	for (;;) {
		host_read(host);
		if (!host->dirty && !inventory->holds_stale)
			return;
		ask_for_holds(inventory);
		if (!host_has_marks(host))
			break;
		drain_events(inventory);
	}
	if (host->dirty)
		inventory->list_stale |= compose_devices(host);

	bool polled = false;

	inventory->wake_at = NEVER;
	inventory->polls_rdma_mode = false;
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		inventory->polls_rdma_mode |= host_minds_rdma_mode(host, nic);
		polled |= nic->polled || nic->measured || inventory->polls_rdma_mode;
		inventory->wake_at = earlier(inventory->wake_at, nic->wake ?: NEVER);
	}
	inventory->poll_at = polled ? earlier(inventory->poll_at, clock_now() + POLL_MS) : NEVER;
	inventory->setup_stale = true;
}

static void refresh(struct inventory *inventory)
{
	msec_t soon = clock_now() + RETRY_MS;

	read_and_compose(inventory);
	inventory->retry_at = host_needs_retry(&inventory->host) ? earlier(inventory->retry_at, soon) : NEVER;
	if (link_table_in_doubt(inventory->host.links))
		inventory->rescan_at = earlier(inventory->rescan_at, soon);
}

static void publish(struct inventory *inventory)
{
	bool waiting;
	bool changed =
		shortfalls_update(&inventory->host, &waiting) || inventory->list_stale || !inventory->list;
	AUTO(drop_device_list) struct device_list *list = changed ? compose_list(&inventory->host) : NULL;

	inventory->list_stale = false;
	if (waiting)
		work_within(inventory, RETRY_MS);

	WITH_MUTEX(&inventory->mutex);
	if (inventory->list_config != inventory->host.config) {
		node_config_unref(inventory->list_config);
		inventory->list_config = node_config_ref(inventory->host.config);
	}
	if (changed) {
		struct device_list *old = inventory->list;

		inventory->list = list;
		list = old;
	}
}

/* Whether all is known that could speak against changing a PF, but for what concerns one device. */
static bool knows_every_use(const struct inventory *inventory)
{
	const struct host *host = &inventory->host;

	return inventory->list && !inventory->holds_stale && !inventory->scan_failed &&
	       !inventory->events_lost && !host->shortage && !host->lower_links_failed &&
	       !link_table_in_doubt(host->links);
}

static struct pf_setup *swap_setup(struct inventory *inventory, struct pf_setup *setup)
{
	WITH_MUTEX(&inventory->mutex);
	struct pf_setup *old = inventory->setup;

	inventory->setup = setup;
	return old;
}

static void set_up_pfs(struct inventory *inventory)
{
	const struct inventory_options *options = &inventory->options;

	if (!options->live || inventory->setup || !inventory->setup_stale || !knows_every_use(inventory))
		return;
	inventory->setup_stale = false;
	if (!pf_setup_wanted(&inventory->host))
		return;

	AUTO_FD int exclusion = options->exclude_prepares ? options->exclude_prepares(options->context) : -1;

	if (options->exclude_prepares && exclusion < 0) {
		inventory->setup_stale = true;
		work_within(inventory, RETRY_MS);
		return;
	}
	/* A prepare may have ended just now. */
	drain_events(inventory);
	inventory->holds_stale = true;
	refresh(inventory);
	publish(inventory);
	if (knows_every_use(inventory))
		swap_setup(inventory, pf_setup_start(&inventory->host, TAKE_FD(exclusion), inventory->wake));
}

static void mark_due(struct inventory *inventory, msec_t now)
{
	struct host *host = &inventory->host;
	bool poll = now >= inventory->poll_at;

	if (now >= inventory->retry_at) {
		inventory->retry_at = NEVER;
		host_retry(host);
	}
	if (!poll && now < inventory->wake_at)
		return;
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (nic->wake && now >= nic->wake)
			host_make_dirty(host, nic);
		if (poll && nic->polled && nic->sysfs && sysfs_device_poll(host->root, nic->sysfs))
			host_mark(host, nic->id);
		if (poll && nic->measured)
			expect_poll(host, nic, now);
	}
	if (poll && inventory->polls_rdma_mode)
		host_check_rdma_mode(host);
	if (poll)
		inventory->poll_at = now + POLL_MS;
}

static int update(struct inventory *inventory, struct error *err)
{
	struct host *host = &inventory->host;
	msec_t now = clock_now();
	int rc = 0;

	inventory->work_at = inventory->burst_end = NEVER;
	inventory->burst_start = 0;
	if (inventory->next_config && (host->labels || !node_config_needs_labels(inventory->next_config))) {
		node_config_unref(host->config);
		host->config = TAKE(inventory->next_config);
		inventory->rescan_at = now;
	}
	if (!host->config) {
		inventory->rescan_at = NEVER;
		string_set_clear(&host->touched);
		string_set_clear(&host->stale);
		return 0;
	}
	if (now >= inventory->rescan_at) {
		host->shortage = 0;
		rc = host_mark_all(host, err);
		inventory->rescan_at = now + (rc < 0 ? RETRY_MS : RESCAN_MS);
		inventory->scan_failed = rc < 0;
		inventory->events_lost = false;
		if (rc < 0 && !inventory->list)
			return rc;
	} else if (!inventory->list) {
		return 0;
	}
	if (inventory->setup && pf_setup_is_done(inventory->setup))
		pf_setup_finish(host, swap_setup(inventory, NULL));
	mark_due(inventory, now);
	refresh(inventory);
	/* With no last answer to keep, the first list would withdraw devices that are there. */
	if (host->shortage && !inventory->list) {
		inventory->rescan_at = now + RETRY_MS;
		inventory->poll_at = inventory->wake_at = inventory->retry_at = NEVER;
		inventory->scan_failed = true;
		return error_sys(err, host->shortage, "read the devices in %s", host->root);
	}
	publish(inventory);
	return rc;
}

void inventory_run(struct inventory *inventory)
{
	bool failed_before = inventory->scan_failed;
	struct error err;

	drain_events(inventory);
	if (clock_now() < inventory_next_run(inventory))
		return;
	if (update(inventory, &err) < 0 && !failed_before)
		log_error("cannot scan the host, and will keep trying: %s", err.text);
	set_up_pfs(inventory);
}

static int open_events(struct inventory *inventory, struct error *err)
{
	struct epoll_event event = { .events = EPOLLIN };

	inventory->epoll = inventory->host.events = epoll_create1(EPOLL_CLOEXEC);
	inventory->wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (inventory->epoll < 0 || inventory->wake < 0 ||
	    epoll_ctl(inventory->epoll, EPOLL_CTL_ADD, inventory->wake, &event) < 0)
		return error_sys(err, -errno, "set up the inventory's events");
	return inventory->options.live ? monitor_open(inventory->epoll, &inventory->monitor, err) : 0;
}

int inventory_open(const struct inventory_options *options, struct node_config *config, json_t *labels,
		   struct inventory **ret, struct error *err)
{
	AUTO(drop_inventory) struct inventory *inventory = xcalloc(1, sizeof(*inventory));

	*inventory = (struct inventory){
		.options = *options,
		.host = { .options = &inventory->options,
			  .root = options->sysfs_root,
			  .state_dir = options->state_dir,
			  .live = options->live,
			  .labels = json_deep_copy(labels),
			  .foreign = json_deep_copy(options->foreign),
			  .pod_faults = json_deep_copy(options->pod_faults),
			  .last_faults = json_deep_copy(options->last_faults) },
		.next_config = node_config_ref(config),
		.poll_at = NEVER,
		.wake_at = NEVER,
		.retry_at = NEVER,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};

	/* Subscribing comes before scanning, so that nothing falls between them. */
	int rc = open_events(inventory, err);

	rc = rc ?: host_open(&inventory->host, err);
	rc = rc ?: update(inventory, err);
	if (rc < 0)
		return rc;
	work_within(inventory, 0); /* PFs are set up in the first run. */
	*ret = TAKE(inventory);
	return 0;
}

void inventory_close(struct inventory *inventory)
{
	if (!inventory)
		return;
	pf_setup_finish(&inventory->host, inventory->setup);
	switches_close(&inventory->host);
	host_close(&inventory->host);
	monitor_close(inventory->monitor);
	drop_fd(&inventory->epoll);
	drop_fd(&inventory->wake);
	node_config_unref(inventory->next_config);
	node_config_unref(inventory->list_config);
	device_list_unref(inventory->list);
	free(inventory);
}

int inventory_fd(const struct inventory *inventory)
{
	return inventory->epoll;
}

msec_t inventory_next_run(const struct inventory *inventory)
{
	msec_t next = earlier(earlier(inventory->work_at, inventory->rescan_at),
			      earlier(inventory->poll_at, inventory->wake_at));

	next = earlier(next, earlier(inventory->burst_end, inventory->retry_at));
	return next == NEVER ? clock_now() + RESCAN_MS : next;
}

void inventory_set_config(struct inventory *inventory, struct node_config *config)
{
	struct node_config *old = inventory->next_config;

	inventory->next_config = node_config_ref(config);
	node_config_unref(old);
	work_within(inventory, 0);
}

/* Returns whether the value was new. */
static bool replace(struct inventory *inventory, json_t **kept, const json_t *value)
{
	if (!value || json_equal(*kept, value))
		return false;
	json_decref(*kept);
	*kept = json_deep_copy(value);
	host_make_all_dirty(&inventory->host);
	work_within(inventory, 0);
	return true;
}

void inventory_set_labels(struct inventory *inventory, const json_t *labels)
{
	struct host *host = &inventory->host;

	/* Other rules may apply now, to links that were not followed and to PFs that were left alone. */
	if (replace(inventory, &host->labels, labels) && host->config &&
	    node_config_needs_labels(host->config))
		inventory_rescan(inventory);
}

void inventory_set_foreign(struct inventory *inventory, const json_t *devices)
{
	if (json_object_size(devices) || json_object_size(inventory->host.foreign))
		replace(inventory, &inventory->host.foreign, devices);
}

void inventory_set_pod_faults(struct inventory *inventory, const json_t *faults)
{
	replace(inventory, &inventory->host.pod_faults, faults);
}

void inventory_rescan(struct inventory *inventory)
{
	inventory->rescan_at = clock_now();
}

void inventory_holds_changed(struct inventory *inventory)
{
	eventfd_write(inventory->wake, 1);
}

int inventory_share_exclusion(struct inventory *inventory, const struct string_set *names)
{
	WITH_MUTEX(&inventory->mutex);
	return inventory->setup ? pf_setup_share_exclusion(inventory->setup, names) : -1;
}

struct device_list *inventory_list(struct inventory *inventory, struct node_config **ret_config)
{
	WITH_MUTEX(&inventory->mutex);
	if (!inventory->list)
		return NULL;
	if (ret_config)
		*ret_config = node_config_ref(inventory->list_config);
	return device_list_ref(inventory->list);
}
