/* A claim's record: all that the hook needs to attach its devices, and unprepare to undo that, with no
 * daemon and no API server. Prepare writes it before the first change to a device.
 * The hook writes it again only before it moves a link that the host has been using. */
#pragma once

#include "base/file.h"
#include "base/string_set.h"
#include "settings/settings.h"
#include "state/locks.h"
#include "state/original.h"
#include "state/paths.h"
#include "sysfs/facts.h"

/* A device whose link lies beneath a claimed one. */
struct lower_device {
	char *name;
};

/* Another NIC of a bundled group, whose RDMA nodes come with a claimed share. */
struct bundled_device {
	char *name, *id;
};

/* What a request is called in paths and files where Kubernetes gives it no name. */
#define RECORD_NAMELESS_REQUEST "nic"

/* A record owns every text and value in it. */
struct record_device {
	char *offer;      /* the name in the allocation, which for a slot is not the device's */
	int slot;         /* or -1 */
	char *share_id;   /* or NULL */
	char *request;    /* NULL on 1.30 */
	char *subrequest; /* the one of firstAvailable that was chosen, or NULL */
	char *key;        /* "<request>-<n>": unique in the claim, and safe in a path */
	int index;        /* that n */
	char *cdi_name;
	bool admin; /* it gets the nodes, and nothing is checked for use, changed or moved */
	bool take_from_host;
	char *share_mode;    /* NULL for an exclusive device; see struct group */
	char *share_parent;  /* or NULL */
	char *resource_name; /* or NULL */
	char *class_name;    /* on 1.30 only */
	char *container;     /* for an extended resource: the same in the devices of one container */

	/* The device as the slices had it (see device_to_json()), and the parts of that which prepare goes
	 * by. */
	json_t *published;
	const char *name;
	const char *id; /* see sysfs/sysfs_device.h */
	int share_claims;
	struct device_facts facts;

	/* Completed by prepare: attach is always set, and with ATTACH_POD so is interface.name. A pool's
	 * address is in interface.addresses. */
	struct nic_settings settings;

	struct nic_original original;
	struct lower_device *lowers;
	size_t lower_count;
	struct bundled_device *bundle;
	size_t bundle_count;
};

/* Where things are, as both the daemon and the hook see them. */
struct record_host {
	const char *driver, *node;
	const char *sysfs_root, *dev_root, *cdi_dir, *devinfo_dir, *hook;
};

struct record_pod {
	char *name, *uid;
};

struct record {
	char *state_dir;

	char *namespace, *name, *uid;
	char *alias;         /* the pod's own name for the claim, or else name */
	bool from_template;  /* alias is the pod's own name */
	bool metadata_files; /* see cdi/metadata.h */
	bool iommufd;        /* vfio comes with its nodes, as it did not under earlier releases */
	char *boot_id;
	char *pod_group;         /* the one that it is reserved for in place of pods, or NULL */
	struct record_pod *pods; /* at the time of prepare */
	size_t pod_count;
	struct record_host host;

	struct record_device *devices; /* in request order */
	size_t device_count;
};

/* For prepare: a record with copies of these two and nothing else, and a further device in it. The device
 * gets references to published and config, and is valid until the next is added. */
struct record *record_new(const char *state_dir, const struct record_host *host);
struct record_device *record_add_device(struct record *record, json_t *published, json_t *config);

void record_free(struct record *record);
DEFINE_DROP(record, struct record, record_free)

/* docs/records.md describes the JSON. Reading returns -EBADMSG if a part is missing or unsafe in a path. */
int record_from_json(const char *state_dir, const json_t *json, struct record **ret, struct error *err);
json_t *record_to_json(const struct record *record);

/* The kernel's boot ID; -errno if it cannot be read. The text lives as long as the process. */
int record_boot_id(const char **ret, struct error *err);
bool record_is_of_this_boot(const struct record *record);

/* Whether the claim has the device to itself, and may change it. */
bool record_device_is_exclusive(const struct record_device *device);

/* What a device has in STATE_RUN. Prepare creates the folder; unprepare removes them all. */
enum run_file {
	RUN_FOLDER,       /* which the container sees */
	RUN_DESCRIPTION,  /* device.json, in that folder */
	RUN_ATTACH_STATE, /* see state/attach_state.h */
	RUN_PIN,          /* a bind mount of the pod's network namespace */
	RUN_NUMA_WARNING,
	RUN_FAILURE,  /* see state/hook_news.h */
	RUN_METADATA, /* of the first device of each request: see cdi/metadata.h */
	RUN_LEASE,    /* see state/lease.h */
};

/* The caller frees it. */
char *record_run_path(const struct record *record, const struct record_device *device, enum run_file file);

/* The records on disk. */

char *record_path(const char *state_dir, const char *uid); /* The caller frees it. */

/* -ENOENT: there is none. -EBADMSG: it is damaged. -EPROTONOSUPPORT: a newer version wrote it. */
int record_load(const char *state_dir, const char *uid, struct record **ret, struct error *err);
int record_parse(const char *state_dir, const char *data, size_t size, struct record **ret,
		 struct error *err);
int record_save(const struct record *record, enum file_sync sync, struct error *err);
int record_delete(const char *state_dir, const char *uid, enum file_sync sync, struct error *err);
/* For what was saved or deleted with FILE_DEFERRED: see plugin/claims/record_flush.h. */
int record_sync(const char *state_dir, const struct string_set *uids, struct error *err);
bool record_awaits_sync(const char *state_dir, const char *uid);
/* Renames a record to "<uid>.json.damaged", after which it no longer counts. */
int record_set_aside(const char *state_dir, const char *uid, struct error *err);
bool record_exists(const char *state_dir, const char *uid); /* also if that cannot be told */

/* The UIDs of the claims that have a record, as dir_list() gives names. */
int record_list(const char *state_dir, char ***ret, struct error *err);

/* A trial is a run of `nicdra qualify`. It holds its device by a record too, whose UID is this prefix and the
 * device's name. No cluster knows of it, so record_list() leaves it out. */
#define TRIAL_PREFIX "qualify-"
bool record_is_trial(const char *uid);
int record_list_trials(const char *state_dir, char ***ret, struct error *err);

/* The UID that a name in STATE_RECORDS stands for, which the caller frees; NULL if it is no record. */
char *record_uid_of_file(const char *name);
