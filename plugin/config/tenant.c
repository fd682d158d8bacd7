#include "plugin/config/tenant.h"

#include <fnmatch.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/allow.h"
#include "plugin/config/node_config.h"
#include "plugin/config/setting_access.h"

static bool is_guarded(const struct setting_access *access, const json_t *value, bool shared)
{
	return value && access->who != WHO_ANYONE && (shared || !access->only_shared) &&
	       (!access->only_value || text_equal(json_string_value(value), access->only_value));
}

static bool is_closed(const struct setting_access *access, const struct group *group)
{
	return group && access->closing_key &&
	       json_is_false(json_object_get(group->allow, access->closing_key));
}

const char *tenant_guarded_setting(const struct nic_config_sources *sources, const json_t *config)
{
	for (const struct access_row *row = access_rows; row < access_rows + access_row_count; row++) {
		const json_t *value = json_at(config, row->path);

		if (is_guarded(row->access, value, sources->shared) ||
		    (value && is_closed(row->access, sources->group)))
			return row->path;
	}
	return NULL;
}

/* A value, or a list of values, ranges or VLAN links, as a person would write it. */
static char *show(const json_t *value)
{
	char *text = NULL;

	if (!json_is_array(value))
		return json_is_string(value) ? xstrdup(json_string_value(value))
					     : json_dumps(value, JSON_ENCODE_ANY);
	for (size_t i = 0; i < json_array_size(value); i++) {
		json_t *item = json_array_get(value, i);
		json_int_t first, last;

		if (json_is_object(item))
			text_append(&text, ", ", "%lld", json_int_at(item, "id", 0));
		else if (json_unpack(item, "[II]", &first, &last) < 0)
			text_append(&text, ", ", "%s", json_string_value(item));
		else if (first == last)
			text_append(&text, ", ", "%lld", first);
		else
			text_append(&text, ", ", "%lld-%lld", first, last);
	}
	return text ?: xstrdup("none");
}

static int refuse_final(const char *path, const json_t *fixed, struct error *err)
{
	AUTO_FREE char *value = show(fixed);

	return error_set(err, -EPERM,
			 "%s: the class or the device's group sets it to %s, and a claim may not change that",
			 path, value);
}

static int check_limit(const char *path, json_int_t limit, json_int_t asked, struct error *err)
{
	/* 0 means no limit. */
	if (!limit || (asked && asked <= limit))
		return 0;
	return error_set(err, -EPERM,
			 "%s: the class or the device's group limits it to %lld, and a claim may not lift "
			 "that; use 1 to %lld",
			 path, limit, limit);
}

static int check_allowed(const char *path, const struct setting_access *access, const struct group *group,
			 const json_t *asked, struct error *err)
{
	const json_t *entry = group ? json_object_get(group->allow, access->allow_key) : NULL;

	if (json_is_true(entry) || (access->list && access->list->contains(entry, asked)))
		return 0;

	AUTO_FREE char *value = show(asked);
	if (group && json_array_size(entry)) {
		AUTO_FREE char *allowed = show(entry);

		return error_set(err, -EPERM, "%s: %s is not allowed; allow.%s of group %s is %s", path,
				 value, access->allow_key, group->name, allowed);
	}
	return error_set(err, -EPERM,
			 "%s: %s is not allowed; an administrator can set it in the class, or add allow.%s "
			 "to %s%s in the node config",
			 path, value, access->allow_key, group ? "group " : "a group",
			 group ? group->name : "");
}

static int check_shared_guard(const char *path, const struct shared_guard *guard, const json_t *fixed,
			      const json_t *asked, struct error *err)
{
	const char *name;
	json_t *value;

	json_object_foreach((json_t *)asked, name, value) {
		if (fnmatch(guard->pattern, name, 0) == 0 && !json_equal(value, json_object_get(fixed, name)))
			return error_set(err, -EPERM,
					 "%s: %s could %s; only the class or the group may set it", path,
					 name, guard->harm);
	}
	return 0;
}

static int check_shared(const char *path, const struct setting_access *access, const json_t *admin,
			const json_t *asked, struct error *err)
{
	const json_t *fixed = json_at(admin, path);
	bool replaces = !json_is_false(asked) && !json_equal(asked, fixed);
	int rc = 0;

	for (const char *const *other = access->replaces; replaces && other && *other; other++) {
		const json_t *replaced = json_at(admin, *other);

		if (replaced && !json_is_false(replaced))
			return refuse_final(*other, replaced, err);
	}
	if (access->shared_final && fixed && !json_equal(asked, fixed))
		return refuse_final(path, fixed, err);
	for (const struct shared_guard *guard = access->shared_guards; guard && guard->pattern; guard++)
		rc = rc ?: check_shared_guard(path, guard, fixed, asked, err);
	return rc;
}

/* Judges a value that differs from the administrator's, which may be NULL. */
static int check_change(const struct nic_config_sources *sources, const struct setting_access *access,
			const char *path, const json_t *fixed, const json_t *asked, struct error *err)
{
	const struct group *group = sources->group;

	if (is_closed(access, group))
		return fixed ? refuse_final(path, fixed, err)
			     : error_set(err, -EPERM,
					 "%s: a claim may not choose it; allow.%s of group %s is false", path,
					 access->closing_key, group->name);
	if (!is_guarded(access, asked, sources->shared) && !is_guarded(access, fixed, sources->shared)) {
		bool bound = !access->only_value && group && access->allow_key &&
			     json_object_get(group->allow, access->allow_key);

		return bound ? check_allowed(path, access, group, asked, err) : 0;
	}
	if (access->who == WHO_MAY_TIGHTEN && json_is_boolean(asked))
		return json_is_false(fixed) ? refuse_final(path, fixed, err) : 0;
	if (access->who == WHO_MAY_TIGHTEN)
		return check_limit(path, json_integer_value(fixed), json_integer_value(asked), err);
	if (fixed)
		return refuse_final(path, fixed, err);
	if (access->who == WHO_WITH_ALLOW)
		return check_allowed(path, access, group, asked, err);
	return error_set(err, -EPERM, "%s: only the class or the device's group may set it", path);
}

static int check_items(const struct nic_config_sources *sources, const char *path, const char *section,
		       const json_t *items, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; i < json_array_size(items); i++) {
		for (const struct access_row *row = access_rows; row < access_rows + access_row_count;
		     row++) {
			const json_t *asked = json_object_get(json_array_get(items, i), row->key);

			if (!asked || !text_equal(row->section, section))
				continue;

			AUTO_FREE char *inner = xasprintf("%s[%zu].%s", path, i, row->key);
			rc = rc ?: check_change(sources, row->access, inner, NULL, asked, err);
		}
	}
	return rc;
}

static int check_setting(const struct nic_config_sources *sources, const json_t *admin, const char *path,
			 const json_t *asked, struct error *err)
{
	const struct setting_access *access = access_of(path);
	const json_t *fixed = json_at(admin, path);
	int rc = sources->shared ? check_shared(path, access, admin, asked, err) : 0;

	if (rc < 0 || json_equal(asked, fixed))
		return rc;
	rc = check_change(sources, access, path, fixed, asked, err);
	if (rc == 0 && access->items_follow)
		rc = check_items(sources, path, access->items_follow, asked, err);
	return rc;
}

static int check_section(const struct nic_config_sources *sources, const json_t *admin, const char *name,
			 const json_t *section, struct error *err)
{
	const char *key;
	json_t *asked;
	int rc = 0;

	json_object_foreach((json_t *)section, key, asked) {
		AUTO_FREE char *path = name ? xasprintf("%s.%s", name, key) : xstrdup(key);

		if (access_is_section(path))
			rc = rc ?: check_section(sources, admin, path, asked, err);
		else
			rc = rc ?: check_setting(sources, admin, path, asked, err);
	}
	return rc;
}

int tenant_check(const struct nic_config_sources *sources, const json_t *admin, const json_t *claim,
		 struct error *err)
{
	return check_section(sources, admin, NULL, claim, err);
}
