/* The running daemon: run.c puts its parts together, and loop.c passes events between them. */
#pragma once

#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>

#include "plugin/claims/claims.h"
#include "plugin/cli/device_plugins.h"
#include "plugin/cli/options.h"

#define RECHECK_PERIOD ((msec_t)5 * 60 * 1000)

struct daemon {
	const struct options *options;
	char *hook, *lock_file;

	struct node_config *config;
	struct api *api;
	struct holds *holds;
	struct inventory *inventory;
	struct claims *claims;
	struct publisher *publisher;
	struct kubelet_plugin *kubelet;
	struct chore *device_plugins, *hook_check;
	struct device_plugins foreign; /* belongs to the first of those chores */
	struct http *http;
	struct sockaddr_in6 http_address;

	/* For the HTTP port. busy_since is 0 while the loop waits. */
	atomic_bool registered, offering, config_refused;
	_Atomic msec_t busy_since;

	int signals, files, wake; /* descriptors */

	/* What other threads leave for the loop, before they write to wake. */
	pthread_mutex_t mutex;
	json_t *new_labels, *new_foreign;
};

/* Any thread: leaves a copy of value in one of those two places. */
void daemon_post(struct daemon *daemon, json_t **place, const json_t *value);

/* Any thread: what is wrong, or NULL. */
const char *daemon_why_unhealthy(const struct daemon *daemon);
const char *daemon_why_unready(const struct daemon *daemon);

/* Runs until SIGTERM or SIGINT. */
int daemon_loop(struct daemon *daemon, struct error *err);
