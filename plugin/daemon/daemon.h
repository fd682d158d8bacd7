/* The running daemon: daemon.c puts its parts together, and loop.c passes events between them. */
#pragma once

#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>

#include "plugin/claims/claims.h"
#include "plugin/daemon/device_plugins.h"

#define RECHECK_PERIOD ((msec_t)5 * 60 * 1000)

/* The flags of `nicdra run`, with their defaults filled in. NULL means not given. */
struct daemon_options {
	const char *node_name, *kubeconfig, *config, *driver_name, *pod_uid, *http_address;
	const char *registration_wait, *early_move, *lldpd_root;
	const char *sysfs_root, *dev_root, *kubelet_dir, *cdi_dir, *state_dir, *hook_dir, *devinfo_dir;
};

struct daemon {
	const struct daemon_options *options;
	char *hook; /* its path */
	msec_t registration_wait;

	struct node_config *config;
	struct api *api;
	struct record_watch *records;
	struct inventory *inventory;
	struct claims *claims;
	struct publisher *publisher;
	struct kubelet_plugin *kubelet;
	struct background_task *device_plugins, *upkeep;
	struct device_plugins foreign;  /* belongs to the first of those tasks */
	struct background_task *trials; /* NULL until `nicdra qualify` first runs */
	struct http *http;
	struct sockaddr_in6 http_address;

	/* For the HTTP port. busy_since is 0 while the loop waits. */
	atomic_bool registered, offering, config_refused;
	_Atomic msec_t busy_since;

	int signals, files, wake; /* descriptors */

	/* What other threads leave for the loop, before they write to wake. */
	pthread_mutex_t mutex;
	json_t *new_labels, *new_foreign, *new_pod_faults;
};

/* Checks the options and reads the files that they name, and touches nothing. It borrows the options. */
int daemon_open(const struct daemon_options *options, struct daemon **ret, struct error *err);
/* Starts every part, and returns at SIGTERM or SIGINT. */
int daemon_run(struct daemon *daemon, struct error *err);
void daemon_close(struct daemon *daemon);
DEFINE_DROP(daemon, struct daemon, daemon_close)

/* Any thread: leaves a copy of value in one of those places. */
void daemon_post(struct daemon *daemon, json_t **place, const json_t *value);

/* Any thread: what is wrong, or NULL. */
const char *daemon_why_unhealthy(const struct daemon *daemon);
const char *daemon_why_unready(const struct daemon *daemon);

/* The last step of daemon_run(). */
int daemon_loop(struct daemon *daemon, struct error *err);
