#include "plugin/config/shared_nic.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/setting_access.h"

/* Fails at the node that the dotted path leads to. */
static int fail_at(const struct config_node *at, const char *path, const char *reason, struct error *err)
{
	AUTO_FREE char *outer = xstrdup(path);
	char *inner = outer;
	struct config_node nodes[4] = { *at };
	size_t depth = 0;

	for (; inner && depth + 1 < ARRAY_SIZE(nodes); depth++)
		nodes[depth + 1] = config_node_member(&nodes[depth], strsep(&inner, "."));
	return config_node_fail(&nodes[depth], err, "%s", reason);
}

static int check_row(const struct config_node *at, const struct access_row *row, const json_t *value,
		     bool defaults, struct error *err)
{
	const struct shared_refusal *refusal = row->access->shared_refusals;

	for (; refusal && refusal->reason; refusal++) {
		bool asked = refusal->value ? text_equal(json_string_value(value), refusal->value)
					    : value && !json_is_false(value);

		if (asked && !(defaults && refusal->fine_as_default))
			return fail_at(at, row->path, refusal->reason, err);
	}
	return 0;
}

static int check(const struct config_node *at, const json_t *config, bool defaults, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; i < access_row_count; i++)
		rc = rc
			     ?: check_row(at, &access_rows[i], json_at(config, access_rows[i].path), defaults,
					  err);
	/* The whole section, so that no row of it can forget to say so. */
	if (rc == 0 && json_object_size(json_at(config, "vf")))
		rc = member_fail(at, "vf", err,
				 "these settings need a VF of their own, and this NIC is shared");
	return rc;
}

int shared_nic_check_defaults(const struct config_node *at, const json_t *defaults, struct error *err)
{
	return check(at, defaults, true, err);
}

int shared_nic_check_merged(const struct config_node *at, const json_t *config, struct error *err)
{
	return check(at, config, false, err);
}
