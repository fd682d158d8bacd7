#include "plugin/kubelet/registration.h"

#include "base/log.h"
#include "proto/registration.pb-c.h"

/* One list suits every kubelet, because each skips what it does not understand. */
static char *versions[] = {
	"v1.DRAPlugin",               /* 1.34 and later take the first service that they know */
	"v1beta1.DRAPlugin",          /* 1.32 and 1.33 */
	"v1.DRAResourceHealth",       /* 1.37 */
	"v1alpha1.DRAResourceHealth", /* 1.34 to 1.36 */
	"1.0.0",                      /* 1.30 and 1.31 want a version number */
};

/* The kubelet waits only a second for this, so it is answered from memory. */
static void get_info(struct rpc_call *call, const void *request, void *context)
{
	const struct registration *registration = context;
	Registration__Info info = REGISTRATION__INFO__INIT;

	(void)request;
	info.type = "DRAPlugin";
	info.name = (char *)registration->options->driver;
	info.endpoint = (char *)sockets_service_path(registration->sockets);
	info.versions = versions;
	info.n_versions = ARRAY_SIZE(versions);
	rpc_reply(call, &info.base);
}

static void notify_registration_status(struct rpc_call *call, const void *request, void *context)
{
	const struct registration *registration = context;
	const struct kubelet_options *options = registration->options;
	const Registration__Verdict *status = request;
	const Registration__Empty reply = REGISTRATION__EMPTY__INIT;

	if (status->accepted)
		log_info("registered with the kubelet as %s", options->driver);
	else
		log_error("the kubelet refused the plugin, which will try again: %.500s", status->reason);
	sockets_set_accepted(registration->sockets, status->accepted);
	if (status->accepted && options->registered)
		options->registered(options->context);
	rpc_reply(call, &reply.base);
}

const struct rpc_method registration_methods[] = {
	{ "/pluginregistration.Registration/GetInfo", &registration__empty__descriptor, get_info },
	{ "/pluginregistration.Registration/NotifyRegistrationStatus", &registration__verdict__descriptor,
	  notify_registration_status },
	{ 0 },
};
