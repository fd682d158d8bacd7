/* Where the plugin's two sockets are.
 *
 * Both names hold the daemon's tag, which lets an old and a new one overlap during an update. That is its
 * pod's UID, or NULL. A name that would make the path too long for a socket gives way to a shorter one. The
 * caller frees each result. */
#pragma once

char *socket_service_path(const char *kubelet_dir, const char *driver, const char *tag);
char *socket_registration_path(const char *kubelet_dir, const char *driver, const char *tag);

/* For a name in the driver's own folder: if it is a service socket's, the path of the registration socket
 * that goes with it, and else NULL. */
char *socket_registration_of(const char *kubelet_dir, const char *driver, const char *service_name);
