#include "plugin/claims/address_markers.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/thread.h"
#include "netlink/ip.h"
#include "nic/modes.h"
#include "settings/layers.h"

#define HOLDER_SIZE 320 /* a namespace, a slash and a name */

/* Held for every change, since another claim's marker could come between the steps of one. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

json_t *addressed_link(const struct record_device *device, size_t index)
{
	return layers_addressed(json_at(device->settings.json, "interface"), index);
}

struct address_text addressed_link_field(size_t index)
{
	struct address_text field = { "interface" };

	if (index)
		snprintf(field.text, sizeof(field.text), "interface.vlans[%zu]", index - 1);
	return field;
}

static void add_configured(const struct record_device *device, struct record_address **all, size_t *count)
{
	const json_t *link;

	for (size_t i = 0; (link = addressed_link(device, i)); i++) {
		const json_t *texts = json_at(link, "addresses");

		for (size_t j = 0; j < json_array_size(texts); j++) {
			const char *pool = setting_text(json_at(link, "pool"), j);
			struct record_address address = { .device = device,
							  .link = i,
							  .pool = pool,
							  .origin = pool ? ADDRESS_FROM_POOL
									 : ADDRESS_WRITTEN };

			if (ip_parse(setting_text(texts, j) ?: "", &address.ip) == 0)
				*APPEND(*all, *count) = address;
		}
	}
}

size_t record_addresses(const struct record *record, struct record_address **ret)
{
	size_t count = 0;

	*ret = NULL;
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		bool inherits = device->settings.interface.inherit;
		const json_t *saved = inherits || nic_mode_of(device)->link_leaves_host
					      ? json_object_get(device->original.snapshot, "addresses")
					      : NULL;
		struct record_address address = { .device = device,
						  .origin = inherits ? ADDRESS_INHERITED
								     : ADDRESS_OWED_TO_HOST };

		add_configured(device, ret, &count);
		for (size_t j = 0; j < json_array_size(saved); j++) {
			if (ip_own_address(json_array_get(saved, j), &address.ip))
				*APPEND(*ret, count) = address;
		}
	}
	return count;
}

bool record_has_address(const struct record *record, const struct ip *ip)
{
	AUTO_FREE struct record_address *addresses = NULL;

	for (size_t i = record_addresses(record, &addresses); i-- > 0;) {
		if (ip_compare(&addresses[i].ip, ip) == 0)
			return true;
	}
	return false;
}

const struct address_pool *address_pool_around(const struct node_config *config, const struct ip *ip)
{
	const struct address_pool *pool = node_config_pool_with(config, ip);

	if (pool)
		return pool;
	for (size_t i = 0; (pool = node_config_pool_at(config, i)); i++) {
		if (ip_compare(&pool->first, ip) <= 0 && ip_compare(ip, &pool->last) <= 0)
			break;
	}
	return pool;
}

const char *address_reserved_in(const struct record_address *address, const struct node_config *config)
{
	if (address->pool || !config)
		return address->pool;

	const struct address_pool *pool = address_pool_around(config, &address->ip);
	return pool && !node_config_pool_with_gateway(config, &address->ip) ? pool->name : NULL;
}

char *address_marker_read(const char *state_dir, const struct ip *ip)
{
	AUTO_FREE char *path = state_path(state_dir, STATE_ADDRESSES, ip_text(ip).text);
	char uid[64] = "";

	return readlink(path, uid, sizeof(uid) - 1) > 0 && claim_uid_is_valid(uid) ? xstrdup(uid) : NULL;
}

bool address_is_held_here(const char *state_dir, const struct ip *ip, const char *uid)
{
	AUTO_FREE char *holder = address_marker_read(state_dir, ip);
	AUTO(drop_record) struct record *record = NULL;
	struct error unreadable;

	if (!holder || text_equal(holder, uid))
		return false;

	int rc = record_load(state_dir, holder, &record, &unreadable);
	return rc == 0 ? record_has_address(record, ip)
		       : rc != -ENOENT || address_holder_exists(state_dir, holder);
}

static bool make_link(const char *folder, const char *path, const char *target)
{
	struct error ignored;

	return symlink(target, path) == 0 ||
	       (dir_make(folder, 0700, FILE_VOLATILE, &ignored) == 0 && symlink(target, path) == 0);
}

bool address_marker_create(const char *state_dir, const struct ip *ip, const char *uid)
{
	WITH_MUTEX(&changing);
	AUTO_FREE char *path = state_path(state_dir, STATE_ADDRESSES, ip_text(ip).text);
	AUTO_FREE char *folder = state_path(state_dir, STATE_ADDRESSES, NULL);

	return make_link(folder, path, uid);
}

bool address_marker_write(const char *state_dir, const struct ip *ip, const char *uid)
{
	WITH_MUTEX(&changing);
	AUTO_FREE char *path = state_path(state_dir, STATE_ADDRESSES, ip_text(ip).text);
	AUTO_FREE char *folder = state_path(state_dir, STATE_ADDRESSES, NULL);
	AUTO_FREE char *holder = address_marker_read(state_dir, ip);

	if (text_equal(holder, uid) || (holder && address_is_held_here(state_dir, ip, uid)))
		return false;
	unlink(path);
	return make_link(folder, path, uid);
}

size_t address_markers_write(const struct record *record, const struct node_config *config, bool *ret_new)
{
	AUTO_FREE struct record_address *addresses = NULL;
	size_t needed = 0;

	for (size_t i = record_addresses(record, &addresses); i-- > 0;) {
		if (!address_reserved_in(&addresses[i], config))
			continue;
		needed++;
		if (address_marker_write(record->state_dir, &addresses[i].ip, record->uid) && ret_new)
			*ret_new = true;
	}
	return needed;
}

void address_marker_remove(const char *state_dir, const struct ip *ip, const char *uid)
{
	WITH_MUTEX(&changing);
	AUTO_FREE char *path = state_path(state_dir, STATE_ADDRESSES, ip_text(ip).text);
	AUTO_FREE char *holder = address_marker_read(state_dir, ip);

	if (text_equal(holder, uid))
		unlink(path);
}

int address_markers_exist(const char *state_dir, const char *uid, struct error *err)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_ADDRESSES, NULL);
	AUTO(drop_names) char **names = NULL;
	int rc = dir_list(folder, &names, err);

	for (char **name = names; rc == 0 && *name; name++) {
		struct ip ip;
		AUTO_FREE char *holder =
			ip_parse(*name, &ip) == 0 ? address_marker_read(state_dir, &ip) : NULL;

		rc = text_equal(holder, uid);
	}
	return rc;
}

static char *holder_path(const char *state_dir, const char *uid)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RUN, uid);

	return xasprintf("%s/holder", folder);
}

void address_holder_write(const char *state_dir, const struct claim_ref *claim)
{
	AUTO_FREE char *folder = state_path(state_dir, STATE_RUN, claim->uid);
	AUTO_FREE char *path = holder_path(state_dir, claim->uid);
	AUTO_FREE char *names = xasprintf("%s/%s", claim->namespace, claim->name);

	make_link(folder, path, names);
}

bool address_holder_exists(const char *state_dir, const char *uid)
{
	AUTO_FREE char *path = holder_path(state_dir, uid);
	struct stat status;

	return lstat(path, &status) == 0 || errno != ENOENT;
}

char *address_holder_read(const char *state_dir, const char *uid, struct claim_ref *ret)
{
	AUTO_FREE char *path = holder_path(state_dir, uid);
	AUTO_FREE char *names = xcalloc(1, HOLDER_SIZE);
	char *slash = readlink(path, names, HOLDER_SIZE - 1) > 0 ? strchr(names, '/') : NULL;
	struct error ignored;

	if (!slash)
		return NULL;
	*slash = '\0';
	*ret = (struct claim_ref){ names, slash + 1, uid, NULL };
	return claim_ref_check(ret, &ignored) == 0 ? TAKE(names) : NULL;
}
