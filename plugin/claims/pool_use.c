#include "plugin/claims/pool_use.h"

#include <stdlib.h>

#include "base/text.h"
#include "plugin/claims/address_markers.h"
#include "plugin/claims/pieces.h"

struct pool_uses pool_uses_new(struct claims *claims, const struct node_config *config)
{
	struct pool_uses uses = { 0 };
	const struct address_pool *pool;

	for (size_t i = 0; config && (pool = node_config_pool_at(config, i)); i++) {
		struct address_pool here = *pool;
		int rc = 0;

		if (pool->piece_prefix)
			rc = claims ? pieces_last_known(claims->pieces, pool, &here) : -EAGAIN;
		if (rc != -EPERM && rc != -EAGAIN)
			*APPEND(uses.items, uses.count) =
				(struct pool_use){ pool, rc < 0 ? 0 : address_pool_size(&here),
						   .has_piece = rc == 0 };
	}
	return uses;
}

void pool_uses_add(struct pool_uses *uses, const struct node_config *config, const struct record *record)
{
	AUTO_FREE struct record_address *addresses = NULL;
	size_t count = uses->count ? record_addresses(record, &addresses) : 0;

	for (size_t i = 0; i < count; i++) {
		const char *name = address_reserved_in(&addresses[i], config);

		for (struct pool_use *use = uses->items; use < uses->items + uses->count; use++) {
			if (text_equal(name, use->pool->name) &&
			    address_pool_has(use->pool, &addresses[i].ip))
				string_set_add(&use->addresses, ip_text(&addresses[i].ip).text);
		}
	}
}

void pool_uses_clear(struct pool_uses *uses)
{
	for (size_t i = 0; i < uses->count; i++)
		string_set_clear(&uses->items[i].addresses);
	free(uses->items);
}
