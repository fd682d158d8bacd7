/* A claim's record: all that the hook needs to attach its devices, and unprepare to undo that, with no
 * daemon and no API server. It is durable before the first change to a device.
 * Only prepare writes it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"
#include "state/locks.h"
#include "state/paths.h"

#define RECORD_VERSION 1

/* Every string and value is borrowed from the record. */
struct record_device {
	json_t *json; /* all of the below, as it is stored */

	const char *name;     /* the device's, in the inventory */
	const char *id;       /* see sysfs/sysfs_device.h */
	const char *offer;    /* the name in the allocation, which for a slot is another */
	int slot;             /* or -1 */
	const char *share_id; /* or NULL */
	const char *request;  /* NULL on 1.30 */
	const char *key;      /* "<request>-<n>": unique in the claim, and safe in a path */
	int index;            /* that n */
	const char *cdi_name;
	bool admin; /* it gets the nodes, and nothing is checked for use, changed or moved */
	bool take_from_host;
	const char *share_mode;    /* NULL for an exclusive device; see struct group */
	const char *share_parent;  /* or NULL */
	const char *resource_name; /* or NULL */
	const char *class_name;    /* on 1.30 only */
	const char *container;     /* for an extended resource: the same in the devices of one container */

	json_t *published;  /* see device_to_json() */
	json_t *attributes; /* part of published */

	/* A NicConfig in normal form (plugin/config/nic_config.h), completed by prepare: attach is always
	 * set, and with attach "pod" so is interface.name. A pool's address is in interface.addresses, and
	 * its gateway, if it has one, in interface.poolGateway. */
	json_t *config;

	/* The device as it was before the claim, in this boot. nic_survey() fills it; its keys are nic/'s. */
	json_t *found;
};

/* Where things are, as both the daemon and the hook see them. */
struct record_host {
	const char *driver, *node;
	const char *sysfs_root, *dev_root, *cdi_dir, *devinfo_dir, *hook;
};

struct record {
	json_t *json;
	char *state_dir;

	const char *namespace, *name, *uid;
	const char *alias; /* the pod's own name for the claim, or else name */
	const char *boot_id;
	json_t *pods; /* [{"name", "uid"}] at the time of prepare */
	struct record_host host;

	struct record_device *devices; /* in request order */
	size_t device_count;
};

/* Makes a record of json, to which it takes a reference, or returns -EBADMSG. See docs/records.md. */
int record_from_json(const char *state_dir, json_t *json, struct record **ret, struct error *err);
void record_free(struct record *record);
DEFINE_DROP(record, struct record, record_free)

/* -ENOENT: there is none. -EBADMSG: it is damaged. -EPROTONOSUPPORT: a newer version wrote it. */
int record_load(const char *state_dir, const char *uid, struct record **ret, struct error *err);
int record_parse(const char *state_dir, const char *data, size_t size, struct record **ret,
		 struct error *err);
int record_save(const struct record *record, struct error *err);
int record_delete(const char *state_dir, const char *uid, struct error *err);
/* Renames a record to "<uid>.json.damaged", after which it no longer counts. */
int record_set_aside(const char *state_dir, const char *uid, struct error *err);
bool record_exists(const char *state_dir, const char *uid); /* also if that cannot be told */

/* The UIDs that have a record, as dir_list() gives names. */
int record_list(const char *state_dir, char ***ret, struct error *err);

/* The UID that a name in <state>/claims stands for, which the caller frees; NULL if it is no record. */
char *record_uid_of_file(const char *name);

/* The kernel's boot ID; -errno if it cannot be read. The text lives as long as the process. */
int record_boot_id(const char **ret, struct error *err);
bool record_is_of_this_boot(const struct record *record);

/* Whether the device's attach mode is that one. */
bool record_device_attaches(const struct record_device *device, const char *mode);

/* "<state>/run/<uid>/<key><suffix>", which the caller frees. With an empty suffix it is the folder that the
 * container sees. Prepare creates that folder before nic_apply(); unprepare removes all of run/<uid> after
 * nic_restore(). */
char *record_run_path(const struct record *record, const struct record_device *device, const char *suffix);
