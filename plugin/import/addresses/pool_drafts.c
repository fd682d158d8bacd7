#include "plugin/import/addresses/pool_drafts.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define OWN_POOLS_MAX 1024

struct ip ipam_ip(const char *text)
{
	AUTO_FREE char *copy = xstrdup(text ?: "");
	char *to = text_trim(copy);
	struct ip ip = { 0 };

	/* whereabouts reads 010 as ten. */
	for (const char *from = copy; !strchr(copy, ':') && (*to = *from); from++)
		to += *from != '0' || (to > copy && to[-1] != '.') || from[1] < '0' || from[1] > '9';
	return ip_parse(copy, &ip) == 0 ? ip : (struct ip){ 0 };
}

struct ip take_ip(struct source *source, const json_t *object, const char *key, bool *bad)
{
	const json_t *value = take_whole(source, object, key);
	struct ip ip = ipam_ip(json_string_value(value));

	*bad |= value && !ip.family && !text_equal(json_string_value(value), "");
	return ip;
}

static struct ip host_of(const struct ip *ip)
{
	struct ip host = *ip;

	host.prefix = ip_size(ip) * 8;
	return host;
}

static unsigned __int128 number_of(const struct ip *ip)
{
	unsigned __int128 number = 0;

	for (size_t i = 0; i < ip_size(ip); i++)
		number = number << 8 | ip->bytes[i];
	return number;
}

struct ip span_share_start(const struct ip_span *span, unsigned percent)
{
	unsigned __int128 size = number_of(&span->last) - number_of(&span->first) + 1;
	unsigned __int128 share = size / 100 * percent + size % 100 * percent / 100;
	unsigned __int128 number = number_of(&span->last) - ((share ?: 1) - 1);
	struct ip start = span->last;

	for (size_t i = ip_size(&start); i-- > 0; number >>= 8)
		start.bytes[i] = (uint8_t)number;
	return start;
}

/* From the end of a span to the start of the next. */
static unsigned __int128 step_after(const struct ip_span *span)
{
	return span[0].last.family == span[1].first.family
		       ? number_of(&span[1].first) - number_of(&span[0].last)
		       : ~(unsigned __int128)0;
}

/* Joins neighbours whose step is below that, and the first ties of those whose step is just that. */
static size_t join_steps(struct ip_span *items, size_t count, unsigned __int128 step, size_t ties)
{
	size_t kept = 0;

	for (size_t i = 1; i < count; i++) {
		unsigned __int128 own = step_after(&items[i - 1]);
		bool tie = own == step && ties > 0;

		ties -= tie;
		if (own < step || tie)
			items[kept].last = items[i].last;
		else
			items[++kept] = items[i];
	}
	return count ? kept + 1 : 0;
}

size_t spans_join(struct ip_span *items, size_t count)
{
	return join_steps(items, ip_spans_merge(items, count), 2, 0);
}

static int compare_steps(const void *a, const void *b)
{
	unsigned __int128 x = *(const unsigned __int128 *)a, y = *(const unsigned __int128 *)b;

	return (x > y) - (x < y);
}

size_t spans_coarsen(struct ip_span *items, size_t count, size_t most)
{
	if (count <= most)
		return count;

	AUTO_FREE unsigned __int128 *steps = xcalloc(count - 1, sizeof(*steps));
	size_t joins = count - most, below = 0;

	for (size_t i = 0; i + 1 < count; i++)
		steps[i] = step_after(&items[i]);
	qsort(steps, count - 1, sizeof(*steps), compare_steps);
	while (steps[below] < steps[joins - 1])
		below++;
	return join_steps(items, count, steps[joins - 1], joins - below);
}

struct pool_draft *pool_draft_new(struct source *source, enum ipam_type type, const struct ip *subnet)
{
	struct pool_draft *draft = xcalloc(1, sizeof(*draft));
	struct ip network = ip_network(subnet);
	struct ip_span hosts = subnet_hosts(&network);

	*draft = (struct pool_draft){
		.pool = { .subnet = network, .first = hosts.first, .last = hosts.last, .gateway_index = -1 },
		.keys = json_object(),
		.type = type,
		.source = source,
	};
	return draft;
}

void pool_draft_free(struct pool_draft *draft)
{
	if (!draft)
		return;
	address_pool_clear(&draft->pool);
	json_decref(draft->keys);
	json_decref(draft->indexes);
	free(draft);
}

void pool_draft_exclude(struct pool_draft *draft, struct ip_span span)
{
	struct address_pool *pool = &draft->pool;
	struct ip last = ip_last(&pool->subnet);

	if (ip_compare(&span.first, &pool->subnet) < 0)
		span.first = pool->subnet;
	if (ip_compare(&span.last, &last) > 0)
		span.last = last;
	if (ip_compare(&span.first, &span.last) <= 0)
		*APPEND(pool->excluded, pool->excluded_count) =
			(struct ip_span){ host_of(&span.first), host_of(&span.last) };
}

bool pool_draft_set_gateway(struct pool_draft *draft, const struct ip *gateway)
{
	draft->pool.gateway = host_of(gateway);
	draft->pool.has_gateway = ip_contains(&draft->pool.subnet, gateway) ||
				  (draft->pool.subnet.family == AF_INET6 && ip_is_ipv6_link_local(gateway));
	return draft->pool.has_gateway;
}

const char *pool_draft_name(struct import *import, const char *owner, const char *text, const char *suffix)
{
	AUTO_FREE char *label = import_label(text);
	AUTO_FREE char *plain = xasprintf("%s%s", *label ? label : "pool", suffix);
	struct string_member *member = string_set_add(&import->ipam->names, plain);

	for (uint32_t hash = (uint32_t)text_hash(owner); member->value && !text_equal(member->value, owner);
	     hash++) {
		AUTO_FREE char *other = xasprintf("%s-%08" PRIx32, plain, hash);

		member = string_set_add(&import->ipam->names, other);
	}
	member->value = member->value ?: xstrdup(owner);
	return member->text;
}

/* Of several, the first in the alphabet, so that the order of the input does not matter. */
void pool_drafts_reserve_names(struct import *import)
{
	for (size_t i = 0; i < import->source_count; i++) {
		const struct source *source = import->sources[i];
		const char *config = json_text_at(source->value, "spec.config")
					     ?: json_text_at(source->value, "spec.ipam");

		if (!config || !(strstr(config, "host-local") || strstr(config, "whereabouts")))
			continue;

		AUTO_FREE char *class =
			xasprintf("%s.%s", source->name,
				  json_text_at(source->value, "spec.networkNamespace") ?: source->namespace);
		AUTO_FREE char *label = import_label(class);
		struct string_member *member = string_set_add(&import->ipam->names, label);

		if (!member->value || strcmp(class, member->value) < 0) {
			free(member->value);
			member->value = TAKE(class);
		}
	}
}

/* As an address or a network where it is one. */
static json_t *span_text(const struct ip_span *span)
{
	unsigned __int128 rest = number_of(&span->last) - number_of(&span->first);
	struct ip network = span->first;

	if (rest == 0)
		return json_string(ip_text(&network).text);
	if ((rest & (rest + 1)) != 0 || (number_of(&network) & rest) != 0)
		return json_sprintf("%s-%s", ip_text(&span->first).text, ip_text(&span->last).text);
	for (; rest; rest >>= 1)
		network.prefix--;
	return json_string(ip_cidr(&network).text);
}

json_t *pool_draft_entry(const struct pool_draft *draft)
{
	const struct address_pool *pool = &draft->pool;
	struct ip_span hosts = subnet_hosts(&pool->subnet);
	json_t *entry = json_pack("{ss ss}", "name", pool->name, "subnet", ip_cidr(&pool->subnet).text);

	if (!pool->piece_prefix &&
	    (ip_compare(&pool->first, &hosts.first) != 0 || ip_compare(&pool->last, &hosts.last) != 0 ||
	     ip_compare(&pool->first, &pool->last) == 0))
		json_object_set_new(
			entry, "range",
			json_sprintf("%s-%s", ip_text(&pool->first).text, ip_text(&pool->last).text));
	if (pool->has_gateway)
		json_set_text(entry, "gateway", ip_text(&pool->gateway).text);
	json_object_update(entry, draft->keys);
	for (size_t i = 0; i < pool->excluded_count; i++)
		json_array_append_new(json_ensure_array(entry, "exclude"), span_text(&pool->excluded[i]));
	return entry;
}

/* A pool named after its network is easier to follow, so networks share one only to save room. */
static void find_twin(struct import *import, struct pool_draft *draft, json_t *entry)
{
	json_object_del(entry, "name");

	AUTO_FREE char *text = json_dumps(entry, JSON_COMPACT);
	AUTO_FREE char *shape = xasprintf("%d %d %zu %s", draft->type, draft->by_node, draft->place, text);
	struct string_member *member = string_set_add(&import->ipam->shapes, shape);
	const struct pool_draft *first = member->value = member->value ?: draft;

	draft->twin = first != draft && import->ipam->draft_count >= OWN_POOLS_MAX;
	if (!draft->twin)
		return;
	draft->pool.name = first->pool.name;
	import_advise(import,
		      "past the first %d pools, networks with the same range have one pool between them",
		      OWN_POOLS_MAX);
}

int pool_drafts_add(struct import *import, struct pool_draft *draft, struct error *err)
{
	enum { MOST = POOL_EXCLUSIONS_MAX - 2 }; /* Leases and --pool-share need one each. */
	struct address_pool *pool = &draft->pool;

	pool->excluded_count = spans_join(pool->excluded, pool->excluded_count);
	if (pool->excluded_count > MOST)
		source_left(draft->source,
			    "pool %s has more exclusions than a pool can, so it also excludes what lies "
			    "between the nearest",
			    pool->name);
	pool->excluded_count = spans_coarsen(pool->excluded, pool->excluded_count, MOST);

	json_auto_t *entry = pool_draft_entry(draft);
	if (import_check_entry("addressPools", entry, err) < 0)
		return -EINVAL;
	if (draft->network)
		find_twin(import, draft, entry);
	*APPEND(import->ipam->drafts, import->ipam->draft_count) = draft;
	return 0;
}
