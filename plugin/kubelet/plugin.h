/* The plugin as the kubelet sees it: the registration socket, and the DRA and health services in every
 * version that a supported kubelet speaks. Block signals before starting it: gRPC makes threads. */
#pragma once

#include "base/clock.h"
#include "plugin/model/allocation.h"
#include "plugin/model/device.h"

struct kubelet_plugin;

struct kubelet_options {
	const char *driver, *node, *kubelet_dir;
	const char *pod_uid; /* or NULL */

	/* These run on worker threads, one claim a call, several at once, and to the end even if the kubelet
	 * hangs up. The claim's names are unchecked. allocation is what a 1.30 kubelet sent, else NULL.
	 * prepare adds to *ret, which starts empty and is discarded if it fails. A failure's text goes to
	 * the pod's events, and is not logged here. */
	void *context;
	int (*prepare)(void *context, const struct claim_ref *claim, const struct allocation *allocation,
		       msec_t deadline, struct prepared *ret, struct error *err);
	int (*unprepare)(void *context, const struct claim_ref *claim, msec_t deadline, struct error *err);
	/* The kubelet has accepted the plugin, for the first time or again. Must not block. May be NULL. */
	void (*registered)(void *context);
};

/* Checks the driver's name and the lengths of both socket paths. Touches nothing. Errors call the options by
 * their usual flags: --driver-name, --kubelet-dir and --pod-uid. */
int kubelet_check_options(const struct kubelet_options *options, struct error *err);

/* Opens both sockets. -EBUSY: another daemon has them. The options' strings must outlive the plugin. */
int kubelet_plugin_start(const struct kubelet_options *options, struct kubelet_plugin **ret,
			 struct error *err);

/* Any thread: the list that a 1.30 kubelet publishes, and the one whose health is reported. Each takes a
 * reference, and tells its open streams, which send nothing before the first list. */
void kubelet_plugin_set_resources(struct kubelet_plugin *plugin, struct device_list *list);
void kubelet_plugin_set_health(struct kubelet_plugin *plugin, struct device_list *list);

/* Unregisters, lets the calls under way finish, removes the sockets and frees the plugin. Accepts NULL. */
void kubelet_plugin_stop(struct kubelet_plugin *plugin);
