#include "plugin/fleet/census.h"

#include <stdlib.h>

#include "base/text.h"
#include "plugin/fleet/terminal.h"

#define TEXT_MAX 1024

const char *const census_part_names[CENSUS_PARTS] = {
	[CENSUS_NODES] = "nodes", [CENSUS_SLICES] = "resourceslices", [CENSUS_CLAIMS] = "resourceclaims",
	[CENSUS_PODS] = "pods",   [CENSUS_ADDRESSES] = "ipaddresses",
};

const char *census_text(const char *text)
{
	char copy[TEXT_MAX];

	if (!text)
		return NULL;
	text_copy(copy, sizeof(copy), text);
	return string_intern(terminal_clean(copy));
}

struct census_node *census_node(struct fleet_census *census, const char *name)
{
	struct string_member *member = string_set_add(&census->nodes, name);

	if (!member->value) {
		struct census_node *node = member->value = xcalloc(1, sizeof(*node));

		node->name = census_text(name);
		node->kind = census_text("");
	}
	return member->value;
}

bool census_node_is_whole(const struct census_node *node)
{
	return node->slices_seen > 0 && node->slices_seen >= node->slices_due && !node->omitted;
}

static void note(struct fleet_census *census, enum census_part part, int rc, const struct error *err)
{
	if (rc < 0)
		census->unread[part] = census_text(err->text);
}

int census_take(struct fleet_census *census, const char *namespace, struct error *err)
{
	note(census, CENSUS_NODES, census_read_nodes(census, err), err);

	int rc = census_read_slices(census, err);
	if (rc < 0 && rc != -EPERM)
		return rc;
	note(census, CENSUS_SLICES, rc, err);

	rc = census_read_claims(census, NULL, err);
	note(census, CENSUS_CLAIMS, rc, err);
	if (rc == -EPERM && namespace && !census->claims)
		note(census, CENSUS_CLAIMS, census_read_claims(census, namespace, err), err);
	note(census, CENSUS_PODS, census_read_daemons(census, err), err);
	note(census, CENSUS_ADDRESSES, census_read_addresses(census, err), err);
	return 0;
}

bool census_is_whole(const struct fleet_census *census)
{
	for (enum census_part part = 0; part < CENSUS_PARTS; part++) {
		if (census->unread[part])
			return false;
	}
	return true;
}

void census_clear(struct fleet_census *census)
{
	STRING_SET_FOREACH(member, &census->nodes) {
		struct census_node *node = member->value;

		free(node->devices);
		free(node->uses);
		free(node->pieces);
		free(node->shortfalls);
	}
	while (census->claims) {
		AUTO_FREE struct census_claim *claim = census->claims;

		census->claims = claim->next;
		free(claim->pods);
	}
	string_set_free_values(&census->nodes);
	string_set_free_values(&census->pools);
}
