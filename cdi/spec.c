#include "cdi/spec.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "cdi/description.h"
#include "cdi/metadata.h"
#include "cdi/variables.h"

/* The lowest version with all that is used here, and the highest that containerd 1.7.0 knows. A runtime
 * discards a whole file of a version that it does not know. */
#define CDI_VERSION "0.5.0"
#define NAME_MIDDLE "-claim-"
#define SPEC_SIZE_MAX (4 << 20)

char *cdi_file_name(const char *driver, const char *uid)
{
	return xasprintf("%s" NAME_MIDDLE "%s.json", driver, uid);
}

static char *spec_path(const char *cdi_dir, const char *driver, const char *uid)
{
	AUTO_FREE char *name = cdi_file_name(driver, uid);

	return xasprintf("%s/%s", cdi_dir, name);
}

char *cdi_device_id(const struct record *record, const struct record_device *device)
{
	return xasprintf("%s/claim-%s=%s", record->host.driver, record->uid, device->cdi_name);
}

static json_t *node_entries(const struct device_nodes *nodes)
{
	json_t *entries = nodes->count ? json_array() : NULL;

	for (size_t i = 0; i < nodes->count; i++) {
		const struct device_node *node = &nodes->items[i];

		/* 0666, so that the workload need not be root. The device cgroup decides who has the node. */
		json_array_append_new(entries,
				      json_pack("{ss si ss so so sI sI}", "type", "c", "fileMode", 0666,
						"permissions", "rw", "path", json_text(node->path),
						"hostPath", json_text(node->host_path), "major", node->major,
						"minor", node->minor));
	}
	return entries;
}

/* The type is optional, but in a user namespace crun crashes without one. */
static json_t *mount_entry(const char *host_path, const char *container_path)
{
	return json_pack("{ss ss ss s[sssss]}", "hostPath", host_path, "containerPath", container_path,
			 "type", "bind", "options", "bind", "ro", "nosuid", "nodev", "noexec");
}

/* Each device of a request has the request's metadata file, which a runtime mounts once. A CDI ID of its own
 * would look like one more device to Multus. */
static json_t *mount_entries(const struct record *record, const struct record_device *device)
{
	AUTO_FREE char *folder = record_run_path(record, device, RUN_FOLDER);
	AUTO_FREE char *inside = xasprintf("/run/nicdra/%s/%s", record->alias, device->key);
	json_t *mounts = json_pack("[o]", mount_entry(folder, inside));

	if (record->metadata_files) {
		AUTO_FREE char *file = metadata_host_path(record, device);
		AUTO_FREE char *standard = metadata_container_path(record, device);

		json_array_append_new(mounts, mount_entry(file, standard));
	}
	return mounts;
}

static json_t *device_entry(const struct record *record, const struct claim_description *description,
			    size_t position)
{
	const struct record_device *device = &record->devices[position];
	json_t *hook =
		json_pack("{ss ss s[s ss ss ss] si}", "hookName", "createRuntime", "path", record->host.hook,
			  "args", "nicdra-hook", "--state-dir", record->state_dir, "--claim", record->uid,
			  "--device", device->key, "timeout", HOOK_TIMEOUT_SECONDS);

	return json_pack("{ss s{so so* so s[o]}}", "name", device->cdi_name, "containerEdits", "env",
			 variables_for(record, description, position), "deviceNodes",
			 node_entries(&description->devices[position].nodes), "mounts",
			 mount_entries(record, device), "hooks", hook);
}

static json_t *build_spec(const struct record *record, const struct claim_description *description)
{
	AUTO_FREE char *kind = xasprintf("%s/claim-%s", record->host.driver, record->uid);
	json_t *devices = json_array();

	for (size_t i = 0; i < record->device_count; i++)
		json_array_append_new(devices, device_entry(record, description, i));
	return json_pack("{ss ss so}", "cdiVersion", CDI_VERSION, "kind", kind, "devices", devices);
}

static const json_t *nodes_in(const json_t *spec, size_t position)
{
	return json_at(json_array_get(json_at(spec, "devices"), position), "containerEdits.deviceNodes");
}

static bool has_node_like(const json_t *nodes, const char *name)
{
	AUTO_FREE char *start = xasprintf("/dev/infiniband/%s", name);
	const json_t *node;
	size_t i;

	json_array_foreach(nodes, i, node)
		if (text_starts_with(json_text_at(node, "path") ?: "", start))
			return true;
	return false;
}

/* A host need not have these. But a claim that had one is owed it, also while their modules are reloaded. */
static int check_optional_nodes(const struct record *record, const json_t *spec, const json_t *old,
				struct error *err)
{
	static const char *const names[] = { "rdma_cm", "umad", "issm" };

	for (size_t i = 0; i < record->device_count; i++) {
		const json_t *now = nodes_in(spec, i), *before = nodes_in(old, i);

		for (size_t j = 0; j < ARRAY_SIZE(names) && has_node_like(now, "uverbs"); j++)
			if (has_node_like(before, names[j]) && !has_node_like(now, names[j]))
				return error_set(err, -EAGAIN,
						 "device %s: its %s node has gone; the pod waits until the "
						 "kernel has made it again",
						 record->devices[i].offer, names[j]);
	}
	return 0;
}

static bool same_nodes(const json_t *spec, const json_t *old)
{
	for (size_t i = 0; i < json_array_size(json_at(spec, "devices")); i++) {
		const json_t *now = nodes_in(spec, i), *before = nodes_in(old, i);

		if ((now || before) && !json_equal(now, before))
			return false;
	}
	return true;
}

int cdi_write(const struct record *record, const struct claim_description *description, struct error *err)
{
	AUTO_FREE char *path = spec_path(record->host.cdi_dir, record->host.driver, record->uid);
	json_auto_t *old = NULL;
	struct error ignored;
	int rc;

	for (size_t i = 0; i < record->device_count; i++) {
		rc = description_write(record, &record->devices[i], &description->devices[i], err);
		if (rc < 0)
			return error_wrap(err, rc, "device %s", record->devices[i].offer);
	}
	rc = metadata_write(record, description, err);
	if (rc < 0)
		return rc;

	/* Each write makes the runtime read every spec again, so an unchanged one is left alone. */
	json_auto_t *spec = build_spec(record, description);
	if (json_read_file(path, SPEC_SIZE_MAX, 0, &old, &ignored) == 0 && json_equal(old, spec))
		return SPEC_UNCHANGED;

	rc = check_optional_nodes(record, spec, old, err);
	/* Not durable: after a reboot the kubelet prepares again. */
	rc = rc ?: dir_make(record->host.cdi_dir, 0755, FILE_VOLATILE, err);
	rc = rc ?: json_write_file(path, spec, 0644, FILE_VOLATILE, err);
	return rc ?: same_nodes(spec, old) ? SPEC_CHANGED : SPEC_NODES_CHANGED;
}

int cdi_refresh(const struct record *record, struct error *err)
{
	AUTO(claim_description_clear) struct claim_description description = { 0 };
	int rc = nic_describe_claim(record, &description, err);

	return rc ?: cdi_write(record, &description, err);
}

int cdi_exists(const char *cdi_dir, const char *driver, const char *uid, struct error *err)
{
	AUTO_FREE char *path = spec_path(cdi_dir, driver, uid);

	if (file_exists(path))
		return 1;
	return errno == ENOENT || errno == ENOTDIR ? 0 : error_sys(err, -errno, "find %s", path);
}

int cdi_remove_spec(const char *cdi_dir, const char *driver, const char *uid, struct error *err)
{
	AUTO_FREE char *path = spec_path(cdi_dir, driver, uid);

	return file_remove(path, FILE_VOLATILE, err);
}

int cdi_remove(const struct record *record, struct error *err)
{
	int rc = cdi_remove_spec(record->host.cdi_dir, record->host.driver, record->uid, err);

	for (size_t i = 0; rc == 0 && i < record->device_count; i++)
		rc = description_remove(record, &record->devices[i], err);
	return rc;
}

char *cdi_uid_of_file(const char *name)
{
	const char *last = NULL;

	for (const char *at = name; (at = strstr(at, NAME_MIDDLE)); at++)
		last = at;
	return last ? record_uid_of_file(last + strlen(NAME_MIDDLE)) : NULL;
}

/* A device in a spec is called by its PCI address or its offer, and perhaps has its key after a further dot.
 */
static char *device_of_entry(const char *name, const char *key)
{
	AUTO_FREE char *ending = xasprintf(".%s", key);
	AUTO_FREE char *stem =
		xstrndup(name, strlen(name) - (text_ends_with(name, ending) ? strlen(ending) : 0));
	AUTO_FREE char *id = strchr(stem, ':') ? xasprintf(SYSFS_PCI "%s", stem) : NULL;
	char *slot = strstr(stem, "-share-");

	if (slot)
		*slot = '\0';
	return id ? sysfs_device_name(id) : TAKE(stem);
}

int cdi_devices_of_file(const char *path, char ***ret, struct error *err)
{
	json_auto_t *spec = NULL;
	const json_t *entry;
	char **names = NULL;
	size_t count = 0, i;
	int rc = json_read_file(path, SPEC_SIZE_MAX, 0, &spec, err);

	/* What a runtime cannot parse either gives nothing to any container. */
	if (rc < 0 && rc != -EBADMSG && rc != -EFBIG)
		return rc;
	json_array_foreach(json_at(spec, "devices"), i, entry) {
		const json_t *words =
			json_at(json_array_get(json_at(entry, "containerEdits.hooks"), 0), "args");
		const char *key = json_string_value(json_array_get(words, json_array_size(words) - 1));
		const char *name = json_text_at(entry, "name");

		if (name && key && json_array_has_text(words, "nicdra-hook"))
			*APPEND(names, count) = device_of_entry(name, key);
	}
	*APPEND(names, count) = NULL;
	*ret = names;
	return 0;
}
