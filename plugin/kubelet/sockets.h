/* The plugin's two sockets, kept in place for as long as it runs.
 *
 * The kubelet watches plugins_registry/. When a socket appears there it connects and asks where the
 * service socket is; when the socket goes, the plugin is unregistered. A kubelet that restarts goes
 * through the sockets that it finds, so the plugin has nothing to do but stay there. */
#pragma once

#include "plugin/kubelet/plugin.h"

struct sockets;

/* Checks that both paths can be used. Touches nothing. */
int sockets_check(const struct kubelet_options *options, struct error *err);

/* -EBUSY: another daemon has them. Borrows the options. */
int sockets_open(const struct kubelet_options *options, struct sockets **ret, struct error *err);

const char *sockets_service_path(const struct sockets *sockets);

/* Returns the next connection to either socket, or -1 when the deadline passes, sockets_wake() is called or
 * there was housekeeping to do. One thread calls this in a loop, which also re-creates what was deleted. */
int sockets_accept(struct sockets *sockets, msec_t deadline);

/* Any thread may call these two. After a refusal the plugin registers again, ever more slowly. */
void sockets_wake(struct sockets *sockets);
void sockets_set_accepted(struct sockets *sockets, bool accepted);

/* Removes both sockets, which unregisters the plugin. Connections stay open, and the lock held. */
void sockets_unregister(struct sockets *sockets);
void sockets_free(struct sockets *sockets); /* Removes them too. Accepts NULL. */
