/* Puts the parts together. A reader can follow a call through them in this order:
 *
 *   sockets.c           the two sockets, by which the kubelet finds the plugin
 *   rpc_server.c        gRPC on their connections
 *   registration.c      "what are you?" and "you are accepted"
 *   dra.c, dra_reply.c  prepare and unprepare, on the threads of base/workers.h
 *   named_resources.c   devices and allocations as 1.30 has them
 *   health_stream.c     the health report
 *
 * This file's thread accepts connections and feeds the two kinds of stream. It sleeps while nothing
 * changes, and builds no message that nobody has subscribed to. */
#include "plugin/kubelet/plugin.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/thread.h"
#include "plugin/kubelet/dra.h"
#include "plugin/kubelet/health_stream.h"
#include "plugin/kubelet/named_resources.h"
#include "plugin/kubelet/registration.h"
#include "plugin/kubelet/sockets.h"

/* A 1.30 kubelet puts "<driver>_<claim UID>" into an annotation's name, which holds 63 bytes. */
#define DRIVER_NAME_MAX 26

struct kubelet_plugin {
	struct kubelet_options options;
	struct sockets *sockets;
	struct registration registration;
	struct dra *dra;
	struct rpc_server *server;
	pthread_t thread;

	/* Work for the thread. */
	atomic_bool resources_due, health_due, stopping;

	pthread_mutex_t mutex;
	struct device_list *resources, *health; /* each NULL until its first list */
};

int kubelet_check_options(const struct kubelet_options *options, struct error *err)
{
	/* The first letter is for CDI, where the driver's name is the vendor's. */
	if (!text_is_dns_subdomain(options->driver) || !isalpha((unsigned char)options->driver[0]))
		return error_set(
			err, -EINVAL,
			"--driver-name \"%.80s\" must be a DNS name in lower case that starts with a "
			"letter, such as nic.dra",
			options->driver);
	if (strlen(options->driver) > DRIVER_NAME_MAX)
		return error_set(err, -EINVAL,
				 "--driver-name \"%s\" is too long; shorten it to %d bytes or fewer",
				 options->driver, DRIVER_NAME_MAX);
	return sockets_check(options, err);
}

static void watch_resources(struct rpc_call *call, const void *request, void *context)
{
	struct kubelet_plugin *plugin = context;

	(void)request;
	rpc_subscribe(call, &named__list__descriptor);
	plugin->resources_due = true;
	sockets_wake(plugin->sockets);
}

static void watch_health(struct rpc_call *call, const void *request, void *context)
{
	struct kubelet_plugin *plugin = context;

	(void)request;
	rpc_subscribe(call, &health__report__descriptor);
	plugin->health_due = true;
	sockets_wake(plugin->sockets);
}

static const struct rpc_method stream_methods[] = {
	{ "/v1alpha3.Node/NodeListAndWatchResources", &named__list_request__descriptor, watch_resources },
	{ "/v1alpha1.DRAResourceHealth/NodeWatchResources", &health__request__descriptor, watch_health },
	{ "/v1.DRAResourceHealth/NodeWatchResources", &health__request__descriptor, watch_health },
	{ 0 },
};

/* A reference to the list, or NULL if there is none yet or nobody wants messages of the type. */
static struct device_list *devices_for(struct kubelet_plugin *plugin, struct device_list *const *list,
				       const ProtobufCMessageDescriptor *type)
{
	if (!rpc_has_subscribers(plugin->server, type))
		return NULL;

	WITH_MUTEX(&plugin->mutex);
	return *list ? device_list_ref(*list) : NULL;
}

static void publish_resources(struct kubelet_plugin *plugin)
{
	AUTO(drop_device_list)
	struct device_list *list = devices_for(plugin, &plugin->resources, &named__list__descriptor);

	if (!list)
		return;

	AUTO(drop_arena) struct arena *arena = arena_new();

	rpc_publish(plugin->server, &named_resources_list(arena, list)->base);
}

/* Returns when to do it again. */
static msec_t publish_health(struct kubelet_plugin *plugin)
{
	AUTO(drop_device_list)
	struct device_list *list = devices_for(plugin, &plugin->health, &health__report__descriptor);

	if (!list)
		return NEVER;

	AUTO(drop_arena) struct arena *arena = arena_new();

	rpc_publish(plugin->server, &health_report(arena, list, plugin->options.node, time(NULL))->base);
	return clock_now() + HEALTH_REPEAT_MS;
}

static void *run(void *argument)
{
	struct kubelet_plugin *plugin = argument;
	msec_t next_report = NEVER;

	while (!plugin->stopping) {
		int connection = sockets_accept(plugin->sockets, next_report);

		if (connection >= 0)
			rpc_server_adopt(plugin->server, connection);
		if (atomic_exchange(&plugin->resources_due, false))
			publish_resources(plugin);
		if (atomic_exchange(&plugin->health_due, false) || clock_now() >= next_report)
			next_report = publish_health(plugin);
	}
	return NULL;
}

static int start_serving(struct kubelet_plugin *plugin, struct error *err)
{
	const struct rpc_service services[] = {
		{ registration_methods, &plugin->registration },
		{ dra_methods, plugin->dra },
		{ stream_methods, plugin },
	};
	/* A kubelet that connects at once waits in the socket's backlog until the thread runs. */
	int rc = sockets_open(&plugin->options, &plugin->sockets, err);

	plugin->registration = (struct registration){ &plugin->options, plugin->sockets };
	rc = rc ?: rpc_server_start(services, ARRAY_SIZE(services), &plugin->server, err);
	return rc ?: thread_start("kubelet", run, plugin, &plugin->thread, err);
}

static void plugin_free(struct kubelet_plugin *plugin)
{
	rpc_server_stop(plugin->server);
	dra_free(plugin->dra);
	sockets_free(plugin->sockets);
	device_list_unref(plugin->resources);
	device_list_unref(plugin->health);
	free(plugin);
}

int kubelet_plugin_start(const struct kubelet_options *options, struct kubelet_plugin **ret,
			 struct error *err)
{
	int rc = kubelet_check_options(options, err);

	if (rc < 0)
		return rc;

	struct kubelet_plugin *plugin = xcalloc(1, sizeof(*plugin));

	plugin->options = *options;
	plugin->dra = dra_new(&plugin->options);
	pthread_mutex_init(&plugin->mutex, NULL);
	rc = start_serving(plugin, err);
	if (rc < 0) {
		plugin_free(plugin);
		return rc;
	}
	*ret = plugin;
	return 0;
}

static void set_list(struct kubelet_plugin *plugin, struct device_list **stored, atomic_bool *due,
		     struct device_list *list)
{
	WITH_MUTEX(&plugin->mutex);
	AUTO(drop_device_list) struct device_list *old = *stored;

	*stored = device_list_ref(list);
	*due = true;
	sockets_wake(plugin->sockets);
}

void kubelet_plugin_set_resources(struct kubelet_plugin *plugin, struct device_list *list)
{
	set_list(plugin, &plugin->resources, &plugin->resources_due, list);
}

void kubelet_plugin_set_health(struct kubelet_plugin *plugin, struct device_list *list)
{
	set_list(plugin, &plugin->health, &plugin->health_due, list);
}

void kubelet_plugin_stop(struct kubelet_plugin *plugin)
{
	if (!plugin)
		return;
	plugin->stopping = true;
	sockets_wake(plugin->sockets);
	pthread_join(plugin->thread, NULL);

	sockets_unregister(plugin->sockets);
	dra_drain(plugin->dra);
	plugin_free(plugin);
}
