#include "nic/traffic_class.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/binding.h"

#define FILE_SIZE_MAX 65536

static const struct class_file {
	const char *key;  /* in the record */
	const char *lead; /* what the file has ahead of the number */
	int unset;        /* what a new device has, and what is written to get that back */
	bool in_configfs;
} class_files[] = {
	{ "rdmaCm", "", 0, true },
	/* Rules for single addresses may follow on further lines, and are left alone. */
	{ "driver", "Global tclass=", -1, false },
};

struct open_class {
	char *path;
	char *made; /* a folder to remove afterwards, or NULL */
	int value;
};

static void open_class_close(struct open_class *class)
{
	if (class->made)
		rmdir(class->made);
	free(class->made);
	free(class->path);
}

/* configfs shows a device only while someone has made a folder of its name. The value outlasts the folder. */
static int show_in_configfs(const struct claimed_nic *nic, const struct rdma_entry *entry,
			    struct open_class *ret, struct error *err)
{
	AUTO_FREE char *folder =
		xasprintf("%s/kernel/config/rdma_cm/%s", nic->record->host.sysfs_root, entry->name);

	ret->path = xasprintf("%s/ports/%d/default_roce_tos", folder, entry->port ?: 1);
	if (mkdir(folder, 0755) == 0)
		ret->made = TAKE(folder);
	else if (errno != EEXIST)
		return error_sys(err, errno == ENODEV ? -ENOENT : -errno, "create %s", folder);
	return 0;
}

/* -ENOENT: the device has no such class. */
static int open_class(const struct claimed_nic *nic, const struct found_rdma *found,
		      const struct class_file *file, struct open_class *ret, struct error *err)
{
	const struct rdma_entry *entry = &found->entry;
	AUTO_FREE char *text = NULL;
	long long value = file->unset;
	int rc = 0;

	if (!found->sysfs_root || (file->in_configfs && !entry->roce))
		return -ENOENT;
	if (file->in_configfs)
		rc = show_in_configfs(nic, entry, ret, err);
	else
		ret->path = xasprintf("%s/class/infiniband/%s/tc/%d/traffic_class", found->sysfs_root,
				      entry->name, entry->port ?: 1);
	rc = rc ?: file_read(ret->path, FILE_SIZE_MAX, &text, NULL, err);
	if (rc < 0)
		return rc;
	text[strcspn(text, "\n")] = '\0';
	if (*text && text_starts_with(text, file->lead) &&
	    text_to_int(text + strlen(file->lead), 10, 0, TRAFFIC_CLASS_MAX, &value) < 0)
		return error_set(err, -EBADMSG, "%s holds no traffic class", ret->path);
	ret->value = (int)value;
	return 0;
}

static bool has_file(const char *root, const char *folder, const char *name)
{
	AUTO_FREE char *path = xasprintf("%s/%s/%s", root, folder, name);

	return file_exists(path);
}

/* Whether it matters that open_class() found nothing, for a class that is to be set. A node or a device
 * that has no rdma_cm needs no default for it. */
static int check_absence(const struct claimed_nic *nic, const struct found_rdma *found,
			 const struct class_file *file, struct error *err)
{
	const char *root = nic->record->host.sysfs_root, *name = found->entry.name;

	if (!found->sysfs_root)
		return 0;
	if (!has_file(found->sysfs_root, "class/infiniband", name))
		return error_set(err, -EAGAIN, "%s has just been renamed or reset", name);
	if (!file->in_configfs || !found->entry.roce || !has_file(root, "class/misc", "rdma_cm") ||
	    has_file(root, "kernel/config", "rdma_cm"))
		return 0;
	return error_set(err, -ENOENT,
			 "rdma.trafficClass needs rdma_cm's settings for %s; mount configfs at "
			 "%s/kernel/config, and then restart nicdra",
			 name, root);
}

/* As in a node that is itself a container. That is no reason to refuse a claim that asks for no class. */
static bool is_out_of_reach(const struct claimed_nic *nic, int rc)
{
	return nic->settings->rdma.traffic_class < 0 && (rc == -EROFS || rc == -EACCES || rc == -EPERM);
}

int traffic_class_inspect(const struct claimed_nic *nic, const struct nic_rdma *rdma,
			  struct nic_original *original, struct error *err)
{
	json_auto_t *all = json_array();
	bool asked = nic->settings->rdma.traffic_class >= 0 && !binding_gives_vfio(nic), any = false;

	for (size_t i = 0; i < rdma->count; i++) {
		json_t *classes = json_object();

		json_array_append_new(all, classes);
		for (size_t j = 0; j < ARRAY_SIZE(class_files); j++) {
			const struct class_file *file = &class_files[j];
			AUTO(open_class_close) struct open_class class = { .value = file->unset };
			int rc = open_class(nic, &rdma->devices[i], file, &class, err);

			if (rc == -ENOENT)
				rc = asked ? check_absence(nic, &rdma->devices[i], file, err) : 0;
			if (rc < 0 && !is_out_of_reach(nic, rc))
				return rc;
			if (class.value != file->unset)
				json_object_set_new(classes, file->key, json_integer(class.value));
		}
		any |= json_object_size(classes) > 0;
	}
	original->traffic_classes = any ? TAKE(all) : NULL;
	return 0;
}

static int set_class(const struct claimed_nic *nic, const struct found_rdma *found,
		     const struct class_file *file, int value, struct error *err)
{
	AUTO(open_class_close) struct open_class class = { 0 };
	AUTO_FREE char *text = xasprintf("%d", value);
	int rc = open_class(nic, found, file, &class, err);

	return rc < 0 || class.value == value ? rc : file_write_setting(class.path, text, err);
}

static bool has_any(const struct claimed_nic *nic)
{
	return nic->mode->owns && (nic->settings->rdma.traffic_class >= 0 || nic->original->traffic_classes);
}

/* wanted is -1 for the classes that were found. */
static int set_all(const struct claimed_nic *nic, const struct nic_rdma *rdma, int wanted, struct error *err)
{
	for (size_t i = 0; i < rdma->count; i++) {
		const json_t *found = json_array_get(nic->original->traffic_classes, i);

		for (size_t j = 0; j < ARRAY_SIZE(class_files); j++) {
			const struct class_file *file = &class_files[j];
			int value = wanted >= 0 ? wanted : (int)json_int_at(found, file->key, file->unset);
			bool due = nic->settings->rdma.traffic_class >= 0 || value != file->unset;
			int rc = due ? set_class(nic, &rdma->devices[i], file, value, err) : 0;

			if (rc == -ENOENT)
				rc = check_absence(nic, &rdma->devices[i], file, err);
			if (rc < 0)
				return error_wrap(err, rc, "set the traffic class of %s",
						  rdma->devices[i].entry.name);
		}
	}
	return 0;
}

int traffic_class_apply(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err)
{
	return has_any(nic) ? set_all(nic, rdma, nic->settings->rdma.traffic_class, err) : 0;
}

int traffic_class_restore(const struct claimed_nic *nic, struct error *err)
{
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;

	if (!has_any(nic))
		return 0;

	int rc = nic_rdma_find(nic, &rdma, err);
	return rc ?: set_all(nic, &rdma, -1, err);
}
