#include "cdi/spec.h"

#include "base/json.h"
#include "cdi/description.h"
#include "cdi/variables.h"
#include "nic/nic.h"

/* The lowest version with all that is used here, and the highest that containerd 1.7.0 knows. A runtime
 * discards a whole file of a version that it does not know. */
#define CDI_VERSION "0.5.0"
#define SPEC_SIZE_MAX (4 << 20)

static char *spec_path(const char *cdi_dir, const char *driver, const char *uid)
{
	return xasprintf("%s/%s-claim-%s.json", cdi_dir, driver, uid);
}

char *cdi_device_id(const struct record *record, const struct record_device *device)
{
	return xasprintf("%s/claim-%s=%s", record->host.driver, record->uid, device->cdi_name);
}

static json_t *device_nodes(const json_t *nodes)
{
	json_t *entries = json_array(), *node;
	size_t index;

	json_array_foreach(nodes, index, node) {
		/* 0666, so that the workload need not be root. The device cgroup decides who has the node. */
		json_t *entry = json_pack("{ss si ss}", "type", "c", "fileMode", 0666, "permissions", "rw");

		json_object_update(entry, node);
		json_array_append_new(entries, entry);
	}
	return entries;
}

static json_t *device_entry(const struct record *record, const json_t *facts, size_t position)
{
	const struct record_device *device = &record->devices[position];
	const json_t *nodes = json_at(json_array_get(facts, position), "nodes");
	AUTO_FREE char *folder = record_run_path(record, device, "");
	AUTO_FREE char *inside = xasprintf("/run/nicdra/%s/%s", record->alias, device->key);
	json_t *mount = json_pack("{ss ss s[sssss]}", "hostPath", folder, "containerPath", inside, "options",
				  "bind", "ro", "nosuid", "nodev", "noexec");
	json_t *hook =
		json_pack("{ss ss s[s ss ss ss] si}", "hookName", "createRuntime", "path", record->host.hook,
			  "args", "nicdra-hook", "--state-dir", record->state_dir, "--claim", record->uid,
			  "--device", device->key, "timeout", HOOK_TIMEOUT_SECONDS);

	return json_pack("{ss s{so so* s[o] s[o]}}", "name", device->cdi_name, "containerEdits", "env",
			 variables_for(record, facts, position), "deviceNodes",
			 json_array_size(nodes) ? device_nodes(nodes) : NULL, "mounts", mount, "hooks", hook);
}

static json_t *build_spec(const struct record *record, const json_t *facts)
{
	AUTO_FREE char *kind = xasprintf("%s/claim-%s", record->host.driver, record->uid);
	json_t *devices = json_array();

	for (size_t i = 0; i < record->device_count; i++)
		json_array_append_new(devices, device_entry(record, facts, i));
	return json_pack("{ss ss so}", "cdiVersion", CDI_VERSION, "kind", kind, "devices", devices);
}

static bool same_nodes(const json_t *spec, const json_t *old)
{
	const json_t *device;
	size_t index;

	json_array_foreach(json_at(spec, "devices"), index, device) {
		const json_t *now = json_at(device, "containerEdits.deviceNodes");
		const json_t *before =
			json_at(json_array_get(json_at(old, "devices"), index), "containerEdits.deviceNodes");

		if ((now || before) && !json_equal(now, before))
			return false;
	}
	return true;
}

/* Writes a device's descriptions, and adds what is known of it to all_facts. */
static int describe(const struct record *record, const struct record_device *device, json_t *all_facts,
		    struct error *err)
{
	json_auto_t *facts = NULL, *nodes = NULL;
	int rc = nic_examine(record, device, &facts, &nodes, err)
			 ?: description_write(record, device, facts, err);

	if (rc < 0)
		return error_wrap(err, rc, "device %s", device->offer);
	json_object_set(facts, "nodes", nodes);
	json_array_append(all_facts, facts);
	return 0;
}

int cdi_write(const struct record *record, struct error *err)
{
	AUTO_FREE char *path = spec_path(record->host.cdi_dir, record->host.driver, record->uid);
	json_auto_t *facts = json_array();
	json_auto_t *old = NULL;
	struct error ignored;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++)
		rc = describe(record, &record->devices[i], facts, err);
	if (rc < 0)
		return rc;

	/* Each write makes the runtime read every spec again, so an unchanged one is left alone. */
	json_auto_t *spec = build_spec(record, facts);
	if (json_read_file(path, SPEC_SIZE_MAX, &old, &ignored) == 0 && json_equal(old, spec))
		return 0;

	/* Not durable: after a reboot the kubelet prepares again. */
	rc = dir_make(record->host.cdi_dir, 0755, FILE_VOLATILE, err)
		     ?: json_write_file(path, spec, 0644, FILE_VOLATILE, err);
	return rc < 0 ? rc : !same_nodes(spec, old);
}

bool cdi_exists(const char *cdi_dir, const char *driver, const char *uid)
{
	AUTO_FREE char *path = spec_path(cdi_dir, driver, uid);

	return file_exists(path);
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
