/* What /healthz and /readyz mean. An outage of the API server changes neither: restarting the daemon
 * would not help, and it can still unprepare. */
#include "plugin/daemon/daemon.h"

/* Far longer than a driver keeps the kernel's locks, for which the main thread may have to wait. */
#define STUCK_AFTER ((msec_t)3 * 60 * 1000)

const char *daemon_why_unhealthy(const struct daemon *daemon)
{
	msec_t since = daemon->busy_since;

	return since && clock_now() - since > STUCK_AFTER ? "the main loop is stuck" : NULL;
}

const char *daemon_why_unready(const struct daemon *daemon)
{
	if (!daemon->registered)
		return "the kubelet has not registered the plugin";
	if (!daemon->offering)
		return "the Node has not been read from the API server";
	return daemon_why_unhealthy(daemon);
}
