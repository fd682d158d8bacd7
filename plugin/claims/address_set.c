#include "plugin/claims/address_set.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

#define BUCKETS 1021 /* a prime */
#define FLAG ((uint64_t)1)

struct address_bucket {
	uint64_t *entries; /* a hash, with FLAG as its lowest bit */
	size_t count;
};

static uint64_t key_of(const struct ip *ip)
{
	return text_hash(ip_text(ip).text) & ~FLAG;
}

static uint64_t *find(const struct address_bucket *bucket, uint64_t key)
{
	for (size_t i = 0; i < bucket->count; i++) {
		if ((bucket->entries[i] & ~FLAG) == key)
			return &bucket->entries[i];
	}
	return NULL;
}

enum address_membership address_set_get(const struct address_set *set, const struct ip *ip)
{
	uint64_t key = key_of(ip);
	const uint64_t *entry = set->buckets ? find(&set->buckets[key % BUCKETS], key) : NULL;

	return !entry ? ADDRESS_ABSENT : *entry & FLAG ? ADDRESS_FLAGGED : ADDRESS_PRESENT;
}

int address_set_put(struct address_set *set, const struct ip *ip, enum address_membership membership)
{
	if (!set->buckets)
		set->buckets = xcalloc(BUCKETS, sizeof(*set->buckets));

	uint64_t key = key_of(ip);
	struct address_bucket *bucket = &set->buckets[key % BUCKETS];
	uint64_t *entry = find(bucket, key);
	int change = (membership != ADDRESS_ABSENT) - (entry != NULL);

	if (change > 0)
		entry = APPEND(bucket->entries, bucket->count);
	if (entry)
		*entry =
			change < 0 ? bucket->entries[--bucket->count] : key | (membership == ADDRESS_FLAGGED);
	set->count += change;
	return change;
}

void address_set_clear(struct address_set *set)
{
	for (size_t i = 0; set->buckets && i < BUCKETS; i++)
		free(set->buckets[i].entries);
	free(set->buckets);
	*set = (struct address_set){ 0 };
}
