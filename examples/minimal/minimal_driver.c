/* A whole DRA driver. It offers three character devices that every Linux host has, and a container that
 * claims one finds it in /dev/claimed/. Its own work is in the three numbered functions. */
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/json.h"
#include "base/log.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/publisher.h"
#include "plugin/kubelet/plugin.h"

#define DRIVER "minimal.example.com"
#define KUBELET_DIR "/var/lib/kubelet"
#define CDI_DIR "/var/run/cdi"
#define CDI_KIND DRIVER "/device"
#define SPEC_PATH CDI_DIR "/" DRIVER "-%s.json" /* one file for each claim, named by its UID */

/* Neither changes once the kubelet can call, so the callbacks' threads need no lock. */
struct minimal_driver {
	struct api *api;
	struct device_list *devices;
};

/* 1. Find the devices. Their attributes are what a class or a claim can select on. */
static struct device_list *discover(void)
{
	static const char *const names[] = { "full", "null", "zero" };
	struct device **devices = NULL;
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		AUTO_FREE char *path = xasprintf("/dev/%s", names[i]);
		struct stat node;

		if (stat(path, &node) < 0) {
			log_warn("leaving out %s: %m", path);
			continue;
		}

		struct device *device = device_new(names[i], path);

		device_set_string(device, "path", path);
		device_set_int(device, "major", major(node.st_rdev));
		device_set_int(device, "minor", minor(node.st_rdev));
		*APPEND(devices, count) = device;
	}
	return device_list_new(devices, count);
}

/* 2. The scheduler has allocated devices to a claim, and a pod that uses it is about to start. Write a CDI
 * spec, which tells the container runtime what to add to a container, and answer with the IDs of its
 * entries. The kubelet may ask twice, and then gets the same answer. */
static int prepare(void *context, const struct claim_ref *claim, const struct allocation *allocation,
		   msec_t deadline, struct prepared *ret, struct error *err)
{
	const struct minimal_driver *driver = context;
	AUTO(drop_allocation) struct allocation *fetched = NULL;
	int rc = claim_ref_check(claim, err); /* Its names go into a URL and a path. */

	/* A 1.30 kubelet sends the allocation along. Later ones leave it to the driver to read. */
	if (rc == 0 && !allocation) {
		rc = api_claim_read(driver->api, DRIVER, claim, deadline, &fetched, err);
		allocation = fetched;
	}
	if (rc < 0)
		return rc;

	json_auto_t *spec = json_pack("{ss ss}", "cdiVersion", "0.5.0", "kind", CDI_KIND);

	for (size_t i = 0; i < allocation->count; i++) {
		const struct allocation_result *result = &allocation->results[i];
		const struct device *device = device_list_find(driver->devices, result->device);

		if (!device)
			return error_set(err, -ENODEV, "this node has no device \"%s\"", result->device);

		AUTO_FREE char *name = xasprintf("%s-%zu", claim->uid, i);
		AUTO_FREE char *inside = xasprintf("/dev/claimed/%s", device->name);
		json_t *edits =
			json_pack("{s[{ss ss}]}", "deviceNodes", "hostPath", device->id, "path", inside);
		json_t *entry = json_pack("{ss so}", "name", name, "containerEdits", edits);

		json_array_append_new(json_ensure_array(spec, "devices"), entry);
		*APPEND(ret->devices, ret->count) = (struct prepared_device){
			.request = xstrdup(result->request),
			.pool = xstrdup(result->pool),
			.device = xstrdup(result->device),
			.cdi_id = xasprintf(CDI_KIND "=%s", name),
		};
	}

	AUTO_FREE char *path = xasprintf(SPEC_PATH, claim->uid);

	rc = dir_make(CDI_DIR, 0755, FILE_VOLATILE, err);
	return rc ?: json_write_file(path, spec, 0644, FILE_VOLATILE, err);
}

/* 3. The claim's last pod on this node has ended. This too may come twice, or after a restart, or when the
 * claim has been deleted, so it needs nothing but the UID. */
static int unprepare(void *context, const struct claim_ref *claim, msec_t deadline, struct error *err)
{
	AUTO_FREE char *path = xasprintf(SPEC_PATH, claim->uid);
	int rc = claim_ref_check(claim, err);

	(void)context, (void)deadline;
	return rc ?: file_remove(path, FILE_VOLATILE, err);
}

/* Registers with the kubelet and publishes the devices, then waits for a signal. Each of the two parts
 * works on threads of its own. */
static int serve(struct minimal_driver *driver, const char *node, struct error *err)
{
	const struct kubelet_options kubelet_options = {
		.driver = DRIVER,
		.node = node,
		.kubelet_dir = KUBELET_DIR,
		.context = driver,
		.prepare = prepare,
		.unprepare = unprepare,
	};
	/* The publisher keeps a lock file, here in the folder that the kubelet plugin makes. */
	const struct publisher_options publisher_options = {
		.driver = DRIVER,
		.node = node,
		.state_dir = KUBELET_DIR "/plugins/" DRIVER,
	};
	struct kubelet_plugin *kubelet = NULL;
	struct publisher *publisher = NULL;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &signals, NULL); /* before there are threads, which inherit it */
	signal(SIGPIPE, SIG_IGN);

	int rc = kubelet_plugin_start(&kubelet_options, &kubelet, err);

	rc = rc ?: publisher_start(driver->api, &publisher_options, &publisher, err);
	if (rc == 0) {
		publisher_set_devices(publisher, driver->devices);
		kubelet_plugin_set_resources(kubelet, driver->devices); /* On 1.30 the kubelet publishes. */
		sigwait(&signals, &(int){ 0 });
	}
	api_cancel(driver->api);
	kubelet_plugin_stop(kubelet);
	publisher_stop(publisher);
	return rc;
}

int main(int argc, char **argv)
{
	memory_init();
	if (argc < 2 || argc > 3 || argv[1][0] == '-') {
		fputs("usage: minimal-driver NODE [KUBECONFIG]\n", stderr);
		return 2;
	}

	struct minimal_driver driver = { .devices = discover() };
	struct error err;
	int rc = api_open(argv[2], &driver.api, &err); /* With NULL, it uses the pod's service account. */

	rc = rc ?: serve(&driver, argv[1], &err);
	if (rc < 0)
		log_error("%s", err.text);
	device_list_unref(driver.devices);
	api_close(driver.api);
	return rc < 0;
}
