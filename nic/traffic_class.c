#include "nic/traffic_class.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "nic/binding.h"
#include "sysfs/reader.h"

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

/* A vfio container has no RDMA device, so it gets no class. */
static bool is_asked(const struct claimed_nic *nic)
{
	return nic->settings->rdma.traffic_class >= 0 && !binding_gives_vfio(nic);
}

/* configfs takes the oldest device of that name in any namespace, and from Linux 7.3 each namespace has its
 * own names. Every namespace sees all the uverbs nodes. -ENOTUNIQ: the name may lead to another's device. */
static int check_name(const struct claimed_nic *nic, const char *name, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR verbs = reader_start(&reader, "%s/class/infiniband_verbs", nic->record->host.sysfs_root);
	AUTO(drop_names) char **nodes = reader_list(verbs, ".", "uverbs");
	int count = 0;

	for (char **node = nodes; *node; node++) {
		AUTO_FREE char *path = xasprintf("%s/ibdev", *node);
		AUTO_FREE char *owner = reader_text(verbs, path);

		count += text_equal(owner, name);
	}
	if (reader.rc == 0 && count > 1)
		return error_set(
			err, -ENOTUNIQ,
			"an RDMA device in another namespace is called %s too, and configfs cannot tell "
			"them apart; let udev give RDMA devices persistent names",
			name);
	return reader.rc;
}

/* configfs shows a device only while someone has made a folder of its name. The value outlasts the folder,
 * and a folder that a crash leaves does no harm. */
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

/* Such as a configfs that is read-only, in a node that is itself a container. That is no reason to refuse a
 * claim that asks for no class. */
static bool is_out_of_reach(int rc)
{
	return rc == -ENOENT || rc == -EROFS || rc == -EACCES || rc == -EPERM || rc == -ENOTUNIQ;
}

static int note_class(const struct claimed_nic *nic, const struct found_rdma *found,
		      const struct class_file *file, json_t *classes, struct error *err)
{
	AUTO(open_class_close) struct open_class class = { 0 };
	int rc = open_class(nic, found, file, &class, err);
	bool is_set = rc == 0 && class.value != file->unset;

	if (rc == 0 && file->in_configfs && (is_set || is_asked(nic)))
		rc = check_name(nic, found->entry.name, err);
	if (rc == 0 && is_set)
		json_object_set_new(classes, file->key, json_integer(class.value));
	if (!is_asked(nic))
		return is_out_of_reach(rc) ? 0 : rc;
	return rc == -ENOENT ? check_absence(nic, found, file, err) : rc;
}

int traffic_class_inspect(const struct claimed_nic *nic, const struct nic_rdma *rdma,
			  struct nic_original *original, struct error *err)
{
	json_auto_t *all = json_array();
	bool any = false;
	int rc = 0;

	for (size_t i = 0; i < rdma->count; i++) {
		json_t *classes = json_object();

		json_array_append_new(all, classes);
		for (size_t j = 0; j < ARRAY_SIZE(class_files); j++)
			rc = rc ?: note_class(nic, &rdma->devices[i], &class_files[j], classes, err);
		any |= json_object_size(classes) > 0;
	}
	original->traffic_classes = any ? TAKE(all) : NULL;
	return rc;
}

static int set_class(const struct claimed_nic *nic, const struct found_rdma *found,
		     const struct class_file *file, int value, struct error *err)
{
	AUTO(open_class_close) struct open_class class = { 0 };
	AUTO_FREE char *text = xasprintf("%d", value);
	int rc = open_class(nic, found, file, &class, err);

	if (rc == -ENOENT)
		return check_absence(nic, found, file, err);
	if (rc == 0 && file->in_configfs)
		rc = check_name(nic, found->entry.name, err);
	return rc < 0 || class.value == value ? rc : file_write_setting(class.path, text, err);
}

/* wanted is -1 for the classes that were found. */
static int set_all(const struct claimed_nic *nic, const struct nic_rdma *rdma, int wanted, bool only_driver,
		   struct error *err)
{
	for (size_t i = 0; i < rdma->count; i++) {
		const json_t *found = json_array_get(nic->original->traffic_classes, i);
		const char *name = rdma->devices[i].entry.name;

		for (size_t j = 0; j < ARRAY_SIZE(class_files); j++) {
			const struct class_file *file = &class_files[j];
			int value = wanted >= 0 ? wanted : (int)json_int_at(found, file->key, file->unset);
			bool due = (is_asked(nic) || value != file->unset) &&
				   !(only_driver && file->in_configfs);
			int rc = due ? set_class(nic, &rdma->devices[i], file, value, err) : 0;

			/* No retry would help, and a move has cleared the last owner's class. */
			if (rc == -ENOTUNIQ && wanted < 0)
				log_warn("not restored: the traffic class of %s: %s", name, err->text);
			else if (rc < 0)
				return error_wrap(err, rc, "set the traffic class of %s", name);
		}
	}
	return 0;
}

static bool has_any(const struct claimed_nic *nic)
{
	return nic->mode->owns && (is_asked(nic) || nic->original->traffic_classes);
}

int traffic_class_before_move(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err)
{
	return has_any(nic) ? set_all(nic, rdma, nic->settings->rdma.traffic_class, true, err) : 0;
}

int traffic_class_apply(const struct claimed_nic *nic, const struct nic_rdma *rdma, struct error *err)
{
	return has_any(nic) ? set_all(nic, rdma, nic->settings->rdma.traffic_class, false, err) : 0;
}

int traffic_class_restore(const struct claimed_nic *nic, struct error *err)
{
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;
	size_t noted = json_array_size(nic->original->traffic_classes);
	int rc;

	if (!has_any(nic))
		return 0;
	/* An earlier call may have started the driver, which registers its RDMA device late. */
	while ((rc = nic_rdma_find(nic, &rdma, err)) == 0 && rdma.count < noted &&
	       patience_pause(nic->patience, POLL_INTERVAL))
		;
	if (rc == 0 && rdma.count < noted)
		log_warn("not restored: the traffic class of %s, whose RDMA device has gone",
			 nic->device->name);
	return rc ?: set_all(nic, &rdma, -1, false, err);
}
