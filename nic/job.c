#include "nic/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "netlink/link.h"
#include "netlink/link_use.h"

#define NOTE_SUFFIX ".attached"
#define PIN_SUFFIX ".netns"
#define NOTE_LIMIT (4 << 20)

static enum way way_of(const struct record_device *device)
{
	bool pod = record_device_attaches(device, "pod");

	if (device->admin)
		return WAY_NODES;
	if (device->share_mode)
		return pod && !text_equal(device->share_mode, "none") ? WAY_CHILD : WAY_NODES;
	if (pod)
		return json_at(device->config, "interface.pkey") ? WAY_CHILD : WAY_MOVE;
	return record_device_attaches(device, "cni") ? WAY_CNI : WAY_NODES;
}

struct job job_of(const struct record *record, const struct record_device *device)
{
	AUTO_FREE char *identity = xasprintf("%s/%s", record->uid, device->key);
	struct job job = { .record = record,
			   .device = device,
			   .interface = json_at(device->config, "interface"),
			   .vf = json_at(device->config, "vf"),
			   .way = way_of(device),
			   .owner = !device->admin && !device->share_mode };

	job.vfio = job.owner && record_device_attaches(device, "vfio");
	snprintf(job.tag, sizeof(job.tag), "nic%012" PRIx64, text_hash(identity) & 0xffffffffffff);
	return job;
}

void job_close(struct job *job)
{
	json_decref(job->note);
	netns_close(job->host);
}

int job_load_note(struct job *job, struct error *err)
{
	AUTO_FREE char *path = record_run_path(job->record, job->device, NOTE_SUFFIX);
	AUTO_FREE char *text = NULL;
	size_t size;
	int rc = file_read(path, NOTE_LIMIT, &text, &size, err);

	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;

	json_auto_t *note = json_loadb(text, size, 0, NULL);
	if (!json_is_object(note))
		job->note = json_object(); /* A damaged note still says that the hook began. */
	else if (text_equal(json_text_at(note, "bootId"), job->record->boot_id))
		job->note = TAKE(note);
	return 0;
}

int job_open(struct job *job, struct error *err)
{
	int rc = job_load_note(job, err);

	return rc < 0 ? rc : netns_open(NULL, &job->host, err);
}

int job_save_note(const struct job *job, struct error *err)
{
	AUTO_FREE char *path = record_run_path(job->record, job->device, NOTE_SUFFIX);

	json_set_text(job->note, "bootId", job->record->boot_id);
	return json_write_file(path, job->note, 0600, FILE_VOLATILE, err);
}

int job_mark_unfinished(const struct job *job, struct error *err)
{
	int rc = json_object_del(job->note, "finished") == 0 ? job_save_note(job, err) : 0;

	if (rc != -ENOSPC && rc != -EDQUOT)
		return rc;

	AUTO_FREE char *path = record_run_path(job->record, job->device, NOTE_SUFFIX);
	AUTO_FREE char *text = json_dumps(job->note, JSON_COMPACT);
	return text ? file_overwrite(path, text, err) : rc;
}

int job_remove_note(struct job *job, struct error *err)
{
	AUTO_FREE char *path = record_run_path(job->record, job->device, NOTE_SUFFIX);

	json_decref(TAKE(job->note));
	return file_remove(path, FILE_VOLATILE, err);
}

int job_pin(const struct job *job, const struct netns *pod, struct error *err)
{
	AUTO_FREE char *path = record_run_path(job->record, job->device, PIN_SUFFIX);

	return netns_pin(pod, path, err);
}

int job_unpin(const struct job *job, struct error *err)
{
	AUTO_FREE char *path = record_run_path(job->record, job->device, PIN_SUFFIX);

	return netns_unpin(path, err);
}

bool job_is_pinned(const struct job *job)
{
	AUTO_FREE char *path = record_run_path(job->record, job->device, PIN_SUFFIX);

	return file_exists(path) || errno != ENOENT;
}

int job_open_pin(const struct job *job, struct netns **ret, struct error *err)
{
	AUTO_FREE char *path = record_run_path(job->record, job->device, PIN_SUFFIX);
	int rc = netns_open(path, ret, err);

	if (rc == -ENOENT)
		*ret = NULL;
	return rc == -ENOENT ? 0 : rc;
}

/* pod is the note, or one of its others. */
static bool has_process(const json_t *pod)
{
	return namespace_has_process(json_true_at(pod, "hostNetwork") ? "ipc" : "net",
				     json_int_at(pod, "namespace", 0));
}

bool job_pod_lives(const struct job *job)
{
	const json_t *other;
	size_t i;

	/* A daemon without hostPID cannot see the pod's processes. */
	if ((ino_t)json_int_at(job->note, "pidNamespace", 0) != namespace_of(0, "pid"))
		return true;
	json_array_foreach(json_at(job->note, "others"), i, other)
		if (has_process(other))
			return true;
	return has_process(job->note);
}

int job_add_pod(const struct job *job, ino_t namespace, bool host_network, struct error *err)
{
	json_auto_t *pods =
		json_pack("[{s:I, s:b}]", "namespace", (json_int_t) namespace, "hostNetwork", host_network);
	json_t *other;
	size_t i;

	json_array_foreach(json_at(job->note, "others"), i, other) {
		if (json_equal(other, json_array_get(pods, 0)))
			return 0;
		if (has_process(other))
			json_array_append(pods, other);
	}
	json_object_set(job->note, "others", pods);
	return job_save_note(job, err);
}

bool job_gives_address(const struct job *job, const char *address)
{
	const char *guid = json_text_at(job->vf, "guid");
	const char *mac = json_text_at(job->vf, "mac") ?: json_text_at(job->device->found, "link.mac");

	if (!address)
		return false;
	/* An IPoIB address ends in its port's GUID. */
	return guid ? text_ends_with(address, guid) : text_equal(address, mac);
}

int job_read_device(const struct job *job, struct sysfs_device **ret, struct error *err)
{
	return sysfs_device_read_brief(job->record->host.sysfs_root, job->device->id, ret, err);
}

int job_check_unused(const struct job *job, const struct sysfs_device *device, struct error *err)
{
	for (size_t i = 0; job->owner && !job->device->take_from_host && i < device->netdev_count; i++) {
		const char *name = device->netdevs[i].name;
		struct link_use use;
		int rc = link_use_get(job->host->route, name, &use, err);

		if (rc < 0 && rc != -ENODEV)
			return rc;
		if (rc == 0 && use.used)
			return error_set(err, -EBUSY,
					 "the host is using it: %s %s; free the link, or set takeFromHost on "
					 "its group",
					 name, use.reason);
	}
	return 0;
}

/* The first port, unless the survey chose one. That one's siblings stay when it leaves. */
static const char *choose_netdev(const struct job *job, const struct sysfs_device *device)
{
	const json_t *found = job->device->found;
	const char *chosen = NULL;

	for (size_t i = 0; i < device->netdev_count; i++) {
		const struct sysfs_netdev *netdev = &device->netdevs[i];

		if (netdev->port == json_int_at(found, "port", netdev->port) &&
		    (!chosen || text_equal(netdev->name, json_text_at(found, "link.name"))))
			chosen = netdev->name;
	}
	return chosen;
}

bool job_cni_has_link(const struct job *job)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	struct error ignored;

	return job->way == WAY_CNI && json_at(job->device->found, "link") &&
	       job_read_device(job, &device, &ignored) == 0 && device->driver &&
	       !sysfs_device_in_userspace(device) && !choose_netdev(job, device);
}

static int find_listed(const struct job *job, const char *sysfs_root, struct netlink *route, json_t **ret,
		       struct error *err)
{
	/* The link may be renamed between the two looks. */
	for (int tries = 3;; tries--) {
		AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
		int rc = sysfs_device_read_brief(sysfs_root, job->device->id, &device, err);

		if (rc < 0)
			return rc;

		const char *name = choose_netdev(job, device);
		if (!name)
			return error_set(err, -ENODEV, "it has no link on the host (its driver: %s)",
					 device->driver ?: "none");
		rc = link_json_get_named(route, name, ret, err);
		if (rc != -ENODEV)
			return rc;
		if (tries == 1)
			return error_set(err, -ENOENT,
					 "sysfs lists its link %s, but the kernel has none such", name);
	}
}

int job_first_link(const struct job *job, const struct sysfs_device *device, msec_t patience, json_t **ret,
		   struct error *err)
{
	const char *name = choose_netdev(job, device);

	if (name && link_json_get_named(job->host->route, name, ret, err) == 0)
		return 0;
	return job_find_link(job, patience, ret, err);
}

static bool has_found_mac(const struct job *job, const json_t *link)
{
	return text_equal(json_text_at(link, "mac"), json_text_at(job->device->found, "link.mac"));
}

static int find_once(const struct job *job, json_t **ret, struct error *err)
{
	const json_t *found = json_at(job->device->found, "link");
	json_auto_t *same_index = NULL, *listed = NULL;
	int rc = link_json_get_named(job->host->route, job->tag, ret, err);

	if (rc == -ENODEV)
		rc = link_json_get(job->host->route, link_index(found), &same_index, err);
	if (rc < 0 && rc != -ENODEV)
		return rc;
	if (rc == 0 && !same_index)
		return 0;
	/* A link keeps its index where that is free, and comes back by itself under the pod's name for it. */
	if (same_index && (has_found_mac(job, same_index) ||
			   text_equal(link_name(same_index), json_text_at(job->interface, "name")))) {
		*ret = TAKE(same_index);
		return 0;
	}

	rc = find_listed(job, job->record->host.sysfs_root, job->host->route, &listed, err);
	if (rc < 0)
		return rc;
	/* A link with no device behind it is known by name alone, and another may have taken that. */
	if (found && text_starts_with(job->device->id, "class/") && !has_found_mac(job, listed) &&
	    link_index(listed) != link_index(found))
		return error_set(err, -ENOENT, "its link has gone, and %s is now another", link_name(listed));
	*ret = TAKE(listed);
	return 0;
}

int job_find_link(const struct job *job, msec_t patience, json_t **ret, struct error *err)
{
	msec_t deadline = clock_now() + patience;
	int rc;

	while ((rc = find_once(job, ret, err)) == -ENODEV && clock_now() < deadline)
		clock_sleep(POLL_INTERVAL);
	return rc;
}

int job_find_link_in(const struct job *job, const struct netns *pod, json_t **ret, struct error *err)
{
	AUTO_FREE char *root = NULL;
	AUTO_FD int mount = netns_sysfs(pod, &root, err);
	int rc = mount < 0 ? mount : find_listed(job, root, pod->route, ret, err);

	return rc == -ENOENT || rc == -ENOSYS ? -ENODEV : rc;
}

int job_find_parent(const struct job *job, json_t **ret, struct error *err)
{
	const char *name = job->device->share_parent;

	if (!name)
		return job_find_link(job, 0, ret, err);

	int rc = link_json_get_named(job->host->route, name, ret, err);
	return rc < 0 ? error_wrap(err, rc, "find %s, which its group names as share.parent", name) : 0;
}
