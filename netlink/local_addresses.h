/* The addresses of a whole network namespace. */
#pragma once

#include "base/address.h"
#include "base/error.h"

/* Returns 1 if a link of the calling thread's namespace has the address, whoever made it and whether or not
 * the link is up; 0 if none has; or a negative errno. */
int local_address_exists(const struct ip *ip, struct error *err);
