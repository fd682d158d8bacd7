/* A set of IP addresses with one flag each, in 8 to 16 bytes an address. It keeps only their hashes, so it
 * cannot list them, and once in 2^63 it takes one for another. Zero is the empty set. */
#pragma once

#include "base/address.h"

struct address_set {
	struct address_bucket *buckets;
	size_t count;
};

enum address_membership { ADDRESS_ABSENT, ADDRESS_PRESENT, ADDRESS_FLAGGED };

enum address_membership address_set_get(const struct address_set *set, const struct ip *ip);

/* Returns by how much the count has changed: 1, 0 or -1. */
int address_set_put(struct address_set *set, const struct ip *ip, enum address_membership membership);

void address_set_clear(struct address_set *set);
