/* Unix stream sockets. Every descriptor is non-blocking. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* sun_path, less its NUL. */
#define UNIX_SOCKET_PATH_MAX 107

/* Each returns a descriptor or a negative errno. */
int unix_socket_connect(const char *path, struct error *err);
/* Only the owner may connect. Replaces a dead socket; -EBUSY if somebody listens on the path. */
int unix_socket_listen(const char *path, struct error *err);

bool unix_socket_is_live(const char *path);
