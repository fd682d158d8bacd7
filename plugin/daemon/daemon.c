/* Starts the parts, in the order in which they need each other, and stops them again. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "base/background_task.h"
#include "base/file.h"
#include "base/file_watch.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/text.h"
#include "plugin/apiserver/guid_reservation.h"
#include "plugin/apiserver/publisher.h"
#include "plugin/claims/health_events.h"
#include "plugin/claims/lost_specs.h"
#include "plugin/claims/pod_health.h"
#include "plugin/claims/record_watch.h"
#include "plugin/claims/release.h"
#include "plugin/claims/trials.h"
#include "plugin/daemon/config_warnings.h"
#include "plugin/daemon/daemon.h"
#include "plugin/daemon/hook_install.h"
#include "plugin/daemon/http.h"
#include "plugin/daemon/withdrawal.h"
#include "plugin/kubelet/plugin.h"
#include "plugin/kubelet/pod_resources.h"

#define DEVICE_PLUGINS_PERIOD ((msec_t)60 * 1000)
#define KUBELET_WAIT 2000
#define STOP_GRACE 5000
#define GUID_WAIT 10000
#define TRIAL_POLL 250
#define REGISTRATION_WAIT_MAX 3600

static const struct metric call_time = {
	"nicdra_call_duration_seconds", "histogram", "Time to prepare or unprepare one claim.", { "call" }
};
static const struct metric call_errors = {
	"nicdra_call_errors_total", "counter", "Prepares and unprepares of a claim that failed.", { "call" }
};

static int measured(struct daemon *daemon, const char *call, double start, int rc)
{
	if (rc < 0) /* The loop then looks whether the state folder is still there. */
		eventfd_write(daemon->wake, 1);
	metrics_observe(&call_time, LABELS(call), clock_seconds() - start);
	metrics_add(&call_errors, LABELS(call), rc < 0);
	return rc;
}

static int on_prepare(void *context, const struct claim_ref *claim, const struct allocation *allocation,
		      msec_t deadline, struct prepared *ret, struct error *err)
{
	struct daemon *daemon = context;
	double start = clock_seconds();

	return measured(daemon, "prepare", start,
			claims_prepare(daemon->claims, claim, allocation, deadline, ret, err));
}

static int on_unprepare(void *context, const struct claim_ref *claim, msec_t deadline, struct error *err)
{
	struct daemon *daemon = context;
	double start = clock_seconds();

	return measured(daemon, "unprepare", start, unprepare_and_withdraw(daemon, claim, deadline, err));
}

static void on_registered(void *context)
{
	struct daemon *daemon = context;

	daemon->registered = true;
	publisher_set_registered(daemon->publisher);
	/* A kubelet that has just started may have other device plugins, and may have forgotten claims. */
	background_task_request(daemon->device_plugins, 0);
	claims_sweep_soon(daemon->claims);
}

static void on_labels(void *context, const json_t *labels)
{
	struct daemon *daemon = context;

	daemon_post(daemon, &daemon->new_labels, labels);
}

static void on_pod_faults(void *context, const json_t *faults)
{
	struct daemon *daemon = context;

	daemon_post(daemon, &daemon->new_pod_faults, faults);
}

/* The daemon that had the lock has ended, and may have been the last to install its hook. */
static void on_took_lock(void *context)
{
	background_task_request(((struct daemon *)context)->upkeep, 0);
}

static int keep_up(void *context, struct error *err)
{
	const struct daemon *daemon = context;
	const struct daemon_options *options = daemon->options;
	int rc = restore_hook(daemon->hook, options->state_dir, err);

	rc = rc ?: release_recordless(options->state_dir, options->cdi_dir, options->driver_name, err);

	struct error later; /* Pods wait for their specs, whatever else has failed. */
	int specs = lost_specs_rewrite(options->state_dir, rc < 0 ? &later : err);

	return rc ?: specs;
}

/* Nothing tells of a lock that has ended with its holder, so this looks for as long as a trial runs. */
static int follow_trials(void *context, struct error *err)
{
	const struct daemon *daemon = context;
	bool running = false;
	int rc = trials_recover(daemon->options->state_dir, &running, err);

	if (running)
		background_task_request(daemon->trials, TRIAL_POLL);
	return rc;
}

static int notice_trial(struct daemon *daemon, struct error *err)
{
	int rc = daemon->trials ? 0
				: background_task_start("qualify", follow_trials, daemon, RECHECK_PERIOD,
							&daemon->trials, err);

	background_task_request(daemon->trials, TRIAL_POLL);
	return rc;
}

/* The inventory asks for no holds until it has the Node's labels, and putting a device back needs none. */
static int notice_earlier_trials(struct daemon *daemon, struct error *err)
{
	AUTO(drop_names) char **uids = NULL;
	int rc = record_list_trials(daemon->options->state_dir, &uids, err);

	return rc == 0 && *uids ? notice_trial(daemon, err) : rc;
}

static ssize_t get_holds(void *context, const struct hold **ret)
{
	struct daemon *daemon = context;
	ssize_t count = record_watch_holds(daemon->records, ret);
	struct error err;

	if (record_watch_has_trial(daemon->records) && notice_trial(daemon, &err) < 0)
		log_warn("%s", err.text);
	return count;
}

static int exclude_prepares(void *context)
{
	return claims_exclude_prepares(((struct daemon *)context)->options->state_dir);
}

static int reserve_guids(void *context, const char *pf_name, const uint64_t range[2], size_t count,
			 uint64_t *guids, struct error *err)
{
	const struct daemon *daemon = context;
	const struct guid_request request = { .driver = daemon->options->driver_name,
					      .node = daemon->options->node_name,
					      .pf = pf_name,
					      .first = range[0],
					      .last = range[1],
					      .count = count,
					      .deadline = clock_now() + GUID_WAIT };

	return api_guids_reserve(daemon->api, &request, guids, err);
}

static int ask_for_device_plugins(void *context, struct error *err)
{
	struct daemon *daemon = context;
	json_auto_t *devices = NULL;
	int rc = pod_resources_plugin_devices(daemon->options->kubelet_dir, clock_now() + KUBELET_WAIT,
					      &devices, err);

	if (rc == 0)
		device_plugins_update(&daemon->foreign, devices, clock_now());
	daemon_post(daemon, &daemon->new_foreign, daemon->foreign.devices);
	return rc == -ENOENT ? 0 : rc;
}

static struct kubelet_options kubelet_options(struct daemon *daemon)
{
	return (struct kubelet_options){
		.driver = daemon->options->driver_name,
		.node = daemon->options->node_name,
		.kubelet_dir = daemon->options->kubelet_dir,
		.pod_uid = daemon->options->pod_uid,
		.context = daemon,
		.prepare = on_prepare,
		.unprepare = on_unprepare,
		.registered = on_registered,
	};
}

/* All that can be wrong with the flags and files, found before anything is touched. */
static int configure(struct daemon *daemon, struct error *err)
{
	const struct daemon_options *options = daemon->options;
	const struct kubelet_options kubelet = kubelet_options(daemon);
	long long seconds;

	if (!options->node_name)
		return error_set(err, -EINVAL,
				 "the node's name is missing: give --node-name, or set NODE_NAME");
	if (!text_is_dns_subdomain(options->node_name))
		return error_set(err, -EINVAL,
				 "--node-name \"%s\" is not a name that `kubectl get nodes` could show",
				 options->node_name);
	if (options->http_address &&
	    http_parse_address(options->http_address, &daemon->http_address, err) < 0)
		return -EINVAL;
	if (text_to_int(options->registration_wait ?: "", 10, 0, REGISTRATION_WAIT_MAX, &seconds) < 0)
		return error_set(err, -EINVAL,
				 "--registration-wait is \"%.80s\", but must be 0 to %d seconds",
				 options->registration_wait ?: "", REGISTRATION_WAIT_MAX);
	daemon->registration_wait = seconds * 1000;

	int rc = kubelet_check_options(&kubelet, err);
	rc = rc ?: node_config_load(options->config, &daemon->config, err);
	return rc ?: api_open(options->kubeconfig, &daemon->api, err);
}

/* Threads inherit the mask, so this comes before the first of them. */
static int open_descriptors(struct daemon *daemon, struct error *err)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGHUP);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);

	daemon->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	daemon->wake = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (daemon->signals < 0 || daemon->wake < 0)
		return error_sys(err, -errno, "set up the main loop");
	daemon->files = file_watch_open(err);
	return daemon->files < 0 ? daemon->files : 0;
}

static int start_inventory(struct daemon *daemon, struct error *err)
{
	struct error ignored;

	device_plugins_init(&daemon->foreign, daemon->options->state_dir);
	/* Once before anything is published; from then on in the background, which reports failures. */
	ask_for_device_plugins(daemon, &ignored);

	json_auto_t *pod_faults = pod_health_read_faults(daemon->options->state_dir);
	json_auto_t *last_faults = health_events_last_faults(daemon->options->state_dir);
	const struct inventory_options options = {
		.sysfs_root = daemon->options->sysfs_root,
		.lldpd_root = daemon->options->lldpd_root,
		.live = true,
		.state_dir = daemon->options->state_dir,
		.context = daemon,
		.holds = get_holds,
		.exclude_prepares = exclude_prepares,
		.foreign = daemon->foreign.devices,
		.pod_faults = pod_faults,
		.last_faults = last_faults,
		.node_name = daemon->options->node_name,
		.reserve_guids = reserve_guids,
	};
	int rc = record_watch_open(daemon->options->state_dir, daemon->options->cdi_dir,
				   daemon->options->driver_name, true, &daemon->records, err);
	rc = rc ?: inventory_open(&options, daemon->config, NULL, &daemon->inventory, err);
	return rc
		       ?: background_task_start("device-plugins", ask_for_device_plugins, daemon,
						DEVICE_PLUGINS_PERIOD, &daemon->device_plugins, err);
}

static int start_http(struct daemon *daemon, struct error *err)
{
	/* A series that starts at zero lets rate() see its first error. */
	metrics_add(&call_errors, LABELS("prepare"), 0);
	metrics_add(&call_errors, LABELS("unprepare"), 0);
	return daemon->options->http_address ? http_start(daemon, &daemon->http_address, &daemon->http, err)
					     : 0;
}

static int start_services(struct daemon *daemon, struct error *err)
{
	const struct daemon_options *options = daemon->options;
	const struct claims_options claims = {
		.state_dir = options->state_dir,
		.host = { options->driver_name, options->node_name, options->sysfs_root, options->dev_root,
			  options->cdi_dir, options->devinfo_dir, daemon->hook },
		.api = daemon->api,
		.inventory = daemon->inventory,
		.moves_early = text_equal(options->early_move, "on"),
		.context = daemon,
		.pod_faults_changed = on_pod_faults,
	};
	const struct publisher_options publisher = {
		.driver = options->driver_name,
		.node = options->node_name,
		.state_dir = options->state_dir,
		.registration_wait = daemon->registration_wait,
		.context = daemon,
		.labels_changed = on_labels,
		.took_lock = on_took_lock,
	};
	const struct kubelet_options kubelet = kubelet_options(daemon);

	int rc = background_task_start("upkeep", keep_up, daemon, RECHECK_PERIOD, &daemon->upkeep, err);

	background_task_request(daemon->upkeep, 0);
	rc = rc ?: publisher_start(daemon->api, &publisher, &daemon->publisher, err);
	rc = rc ?: claims_start(&claims, &daemon->claims, err);
	return rc ?: kubelet_plugin_start(&kubelet, &daemon->kubelet, err);
}

static int cancel_requests(void *api, struct error *err)
{
	(void)err;
	api_cancel(api);
	return 0;
}

/* The calls under way may finish, but one that waits for the API server must not outlast the pod. */
static void stop_serving(struct daemon *daemon)
{
	struct background_task *timer = NULL;
	struct error err;

	if (daemon->kubelet &&
	    background_task_start("stop", cancel_requests, daemon->api, STOP_GRACE, &timer, &err) < 0)
		api_cancel(daemon->api);
	kubelet_plugin_stop(daemon->kubelet);
	background_task_stop(timer);
}

void daemon_close(struct daemon *daemon)
{
	if (!daemon)
		return;
	http_stop(daemon->http);
	stop_serving(daemon);
	if (daemon->api)
		api_cancel(daemon->api);
	publisher_stop(daemon->publisher);
	claims_stop(daemon->claims);
	background_task_stop(daemon->device_plugins);
	device_plugins_clear(&daemon->foreign);
	background_task_stop(daemon->upkeep);
	background_task_stop(daemon->trials);
	inventory_close(daemon->inventory);
	record_watch_close(daemon->records);
	api_close(daemon->api);
	node_config_unref(daemon->config);
	json_decref(daemon->new_labels);
	json_decref(daemon->new_foreign);
	json_decref(daemon->new_pod_faults);
	drop_fd(&daemon->signals);
	drop_fd(&daemon->files);
	drop_fd(&daemon->wake);
	free(daemon->hook);
	free(daemon);
}

int daemon_open(const struct daemon_options *options, struct daemon **ret, struct error *err)
{
	AUTO(drop_daemon) struct daemon *daemon = xcalloc(1, sizeof(*daemon));

	*daemon = (struct daemon){
		.options = options,
		.hook = xasprintf("%s/nicdra-hook", options->hook_dir),
		.signals = -1,
		.files = -1,
		.wake = -1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	/* The threads mostly wait, and an arena for each would only keep freed memory resident. */
	mallopt(M_ARENA_MAX, 1);
	/* Or else the next call would pay for merging the many small pieces that the last has freed. */
	mallopt(M_MXFAST, 0);

	int rc = configure(daemon, err);
	if (rc == 0)
		*ret = TAKE(daemon);
	return rc;
}

int daemon_run(struct daemon *daemon, struct error *err)
{
	const struct daemon_options *options = daemon->options;
	int rc = open_descriptors(daemon, err);

	rc = rc ?: claims_init_state(options->state_dir, options->cdi_dir, options->driver_name, err);
	rc = rc ?: install_hook(daemon->hook, options->state_dir, err);
	rc = rc ?: notice_earlier_trials(daemon, err);
	rc = rc ?: start_inventory(daemon, err);
	rc = rc ?: start_http(daemon, err);
	rc = rc ?: start_services(daemon, err);
	if (rc < 0)
		return rc;

	config_warnings_log(daemon->config);
	log_info("nicdra %s is running as driver %s on node %s", NICDRA_VERSION, options->driver_name,
		 options->node_name);
	return daemon_loop(daemon, err);
}
