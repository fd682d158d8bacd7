/* Which proxy a person's requests go through. The rules are those of Go's library, which kubectl uses:
 * libcurl's own for NO_PROXY know neither "*.example.com" nor ports. */
#pragma once

#include "base/error.h"

/* The proxy that the environment names for that URL, or NULL. */
const char *proxy_from_environment(const char *server);

/* Refuses what libcurl would, whose error quotes the URL with its password. */
int proxy_check(const char *proxy, struct error *err);
