/* The main thread. It owns the inventory, feeds it every kind of news, and hands each new list to the
 * publisher and the kubelet. */
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/background_task.h"
#include "base/file_watch.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "plugin/apiserver/publisher.h"
#include "plugin/claims/record_watch.h"
#include "plugin/daemon/config_warnings.h"
#include "plugin/daemon/daemon.h"
#include "plugin/kubelet/plugin.h"

#define SETTLE_TIME 100        /* for an editor, or the kubelet, to finish changing the config's files */
#define PLUGIN_START_TIME 1000 /* for a device plugin to list its devices once its socket is there */
#define REPAIR_DELAY 1000
#define REREAD_DELAY 1000
#define LABELS_WAIT 2000

struct loop {
	struct daemon *daemon;
	bool stopping;

	int markers_watch, plugins_watch; /* any other is the config's */
	msec_t reload_at, recheck_at, repair_at;
	struct error config_error; /* the last one reported */
	bool config_unwatched;

	bool have_labels;
	msec_t labels_due;
	struct device_list *published, *told; /* the last lists given out as an offer, and for health */
};

void daemon_post(struct daemon *daemon, json_t **place, const json_t *value)
{
	WITH_MUTEX(&daemon->mutex);
	json_decref(*place);
	*place = json_deep_copy(value);
	eventfd_write(daemon->wake, 1);
}

/* Whoever is deleting the state folder gets the time to finish. */
static void doubt_state(struct loop *loop)
{
	if (!state_is_whole(loop->daemon->options->state_dir))
		loop->repair_at = MIN(loop->repair_at, clock_now() + REPAIR_DELAY);
}

static int watch_markers(struct loop *loop, struct error *err)
{
	struct daemon *daemon = loop->daemon;
	AUTO_FREE char *markers = state_path(daemon->options->state_dir, STATE_STATUS_MARKERS, NULL);

	loop->markers_watch = file_watch_add(daemon->files, markers, err);
	claims_hook_ran(daemon->claims, ""); /* for the markers from before the watch */
	return MIN(loop->markers_watch, 0);
}

/* A failure ends the daemon. In a container, only a restart can mount a folder that was deleted on the host.
 */
static int repair_state(struct loop *loop, struct error *err)
{
	struct daemon *daemon = loop->daemon;
	const char *state_dir = daemon->options->state_dir;

	loop->repair_at = NEVER;
	log_warn("%s, or a part of it, has been deleted; making it again", state_dir);

	int rc = claims_init_state(state_dir, daemon->options->cdi_dir, daemon->options->driver_name, err);

	rc = rc ?: watch_markers(loop, err);
	record_watch_reload_all(daemon->records);
	inventory_holds_changed(daemon->inventory);
	background_task_request(daemon->upkeep, 0);
	claims_sweep_soon(daemon->claims); /* A hook that ran meanwhile could leave no marker. */
	return rc < 0 ? error_wrap(err, rc, "make the state folder again") : 0;
}

static void take_posts(struct loop *loop)
{
	struct daemon *daemon = loop->daemon;
	eventfd_t count;

	WITH_MUTEX(&daemon->mutex);
	json_auto_t *labels = TAKE(daemon->new_labels);
	json_auto_t *foreign = TAKE(daemon->new_foreign);
	json_auto_t *pod_faults = TAKE(daemon->new_pod_faults);

	eventfd_read(daemon->wake, &count);
	if (labels)
		inventory_set_labels(daemon->inventory, labels);
	if (foreign)
		inventory_set_foreign(daemon->inventory, foreign);
	if (pod_faults)
		inventory_set_pod_faults(daemon->inventory, pod_faults);
	loop->have_labels |= labels != NULL;
	doubt_state(loop);
}

/* A ConfigMap swaps a link in the folder, an editor renames or rewrites, and the path may be a link to
 * somewhere else. Watching both the folder and the file covers them all. */
static void watch_config(struct loop *loop)
{
	const struct daemon *daemon = loop->daemon;
	AUTO_FREE char *copy = xstrdup(daemon->options->config);
	struct error err;
	bool failed = file_watch_add(daemon->files, dirname(copy), &err) < 0;

	if (failed && !loop->config_unwatched)
		log_warn("%s; reading the config every second instead", err.text);
	loop->config_unwatched = file_watch_add(daemon->files, daemon->options->config, &err) < 0 || failed;
}

static void reload_config(struct loop *loop)
{
	struct daemon *daemon = loop->daemon;
	AUTO(drop_node_config) struct node_config *config = NULL;
	struct error err;

	loop->reload_at = NEVER;
	if (!daemon->options->config)
		return;
	watch_config(loop);

	int rc = node_config_load(daemon->options->config, &config, &err);
	bool unread = rc < 0 && rc != -EINVAL && rc != -EBADMSG && rc != -EFBIG;

	/* Bad content ends with a change to the file, but no event tells that a read would work again. */
	if (unread || loop->config_unwatched)
		loop->reload_at = clock_now() + REREAD_DELAY;
	if (rc < 0) {
		if (!text_equal(err.text, loop->config_error.text))
			log_error("keeping the last good config: %s", err.text);
		loop->config_error = err;
		daemon->config_refused = true;
		return;
	}
	if (node_config_equal(config, daemon->config) && !daemon->config_refused)
		return;

	log_info("reloaded the config from %s", daemon->options->config);
	config_warnings_log(config);
	loop->config_error.text[0] = '\0';
	daemon->config_refused = false;
	inventory_set_config(daemon->inventory, config);
	node_config_unref(daemon->config);
	daemon->config = TAKE(config);
}

/* Behind every watch stands a slow look at everything. */
static void recheck(struct loop *loop)
{
	struct daemon *daemon = loop->daemon;
	AUTO_FREE char *plugins = xasprintf("%s/device-plugins", daemon->options->kubelet_dir);
	struct error absent;

	loop->recheck_at = clock_now() + RECHECK_PERIOD;
	loop->plugins_watch = file_watch_add(daemon->files, plugins, &absent);
	doubt_state(loop);
	reload_config(loop);
}

static void on_file(void *context, int watch, const char *name)
{
	struct loop *loop = context;
	bool lost = watch < 0;

	if (watch == loop->markers_watch && !*name)
		doubt_state(loop);
	if (lost || watch == loop->markers_watch)
		claims_hook_ran(loop->daemon->claims, name);
	if (lost || watch == loop->plugins_watch)
		background_task_request(loop->daemon->device_plugins, PLUGIN_START_TIME);
	if (lost || (watch != loop->markers_watch && watch != loop->plugins_watch))
		loop->reload_at = MIN(loop->reload_at, clock_now() + SETTLE_TIME);
}

static void take_signals(struct loop *loop)
{
	struct daemon *daemon = loop->daemon;
	struct signalfd_siginfo info;

	while (read(daemon->signals, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo != SIGHUP) {
			log_info("stopping; prepared claims stay as they are");
			loop->stopping = true;
			continue;
		}
		log_info("looking at everything again, for SIGHUP");
		recheck(loop);
		record_watch_reload_all(daemon->records);
		inventory_rescan(daemon->inventory);
		daemon->foreign.forget = true;
		background_task_request(daemon->device_plugins, 0);
		background_task_request(daemon->upkeep, 0);
		claims_sweep_soon(daemon->claims);
	}
}

static bool replace(struct device_list **last, struct device_list *list)
{
	if (!list || *last == list)
		return false;
	device_list_unref(*last);
	*last = device_list_ref(list);
	return true;
}

/* The labels can cordon the node, so nothing is offered without them. Health cannot wait on an outage. */
static void hand_over(struct loop *loop)
{
	AUTO(drop_device_list) struct device_list *list = inventory_list(loop->daemon->inventory, NULL);

	if (loop->have_labels || clock_until(loop->labels_due) == 0)
		loop->labels_due = NEVER;
	publisher_set_config(loop->daemon->publisher, loop->daemon->config);
	if (loop->have_labels && replace(&loop->published, list)) {
		publisher_set_devices(loop->daemon->publisher, list);
		kubelet_plugin_set_resources(loop->daemon->kubelet, list);
	}
	if (loop->labels_due == NEVER && replace(&loop->told, list))
		kubelet_plugin_set_health(loop->daemon->kubelet, list);
	loop->daemon->offering = loop->published != NULL;
}

static int turn(struct loop *loop, struct error *err)
{
	struct daemon *daemon = loop->daemon;
	enum { SIGNALS, POSTS, FILES, HOLDS, POD_LINKS, INVENTORY };
	struct pollfd fds[] = {
		[SIGNALS] = { daemon->signals, POLLIN, 0 },
		[POSTS] = { daemon->wake, POLLIN, 0 },
		[FILES] = { daemon->files, POLLIN, 0 },
		[HOLDS] = { record_watch_fd(daemon->records), POLLIN, 0 },
		[POD_LINKS] = { claims_links_fd(daemon->claims), POLLIN, 0 },
		[INVENTORY] = { inventory_fd(daemon->inventory), POLLIN, 0 },
	};
	msec_t records_at = record_watch_next_run(daemon->records);
	msec_t scan_at = inventory_next_run(daemon->inventory);
	msec_t next = MIN(MIN(scan_at, loop->labels_due),
			  MIN(MIN(loop->reload_at, loop->recheck_at), loop->repair_at));

	next = MIN(next, records_at);
	daemon->busy_since = 0;
	if (poll(fds, ARRAY_SIZE(fds), clock_until(next)) < 0 && errno != EINTR)
		return error_sys(err, -errno, "wait for events");
	daemon->busy_since = clock_now();
	if (fds[SIGNALS].revents)
		take_signals(loop);
	if (fds[POSTS].revents)
		take_posts(loop);
	if (fds[FILES].revents)
		file_watch_drain(daemon->files, on_file, loop);
	if ((fds[HOLDS].revents || clock_until(records_at) == 0) && record_watch_notice(daemon->records))
		inventory_holds_changed(daemon->inventory);
	if (fds[POD_LINKS].revents)
		claims_links_changed(daemon->claims);
	if (clock_until(loop->recheck_at) == 0)
		recheck(loop);
	if (clock_until(loop->reload_at) == 0)
		reload_config(loop);
	if (fds[POSTS].revents || fds[INVENTORY].revents || clock_until(scan_at) == 0)
		inventory_run(daemon->inventory);
	claims_notice_inventory(daemon->claims);
	hand_over(loop);
	return clock_until(loop->repair_at) == 0 ? repair_state(loop, err) : 0;
}

int daemon_loop(struct daemon *daemon, struct error *err)
{
	struct loop loop = { .daemon = daemon, .repair_at = NEVER, .labels_due = clock_now() + LABELS_WAIT };
	int rc = watch_markers(&loop, err);

	if (rc == -ENOENT) {
		loop.repair_at = clock_now() + REPAIR_DELAY;
		rc = 0;
	}
	while (rc == 0 && !loop.stopping)
		rc = turn(&loop, err);
	device_list_unref(loop.published);
	device_list_unref(loop.told);
	return rc;
}
