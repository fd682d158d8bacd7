/* The one model of a device, from which every Kubernetes release's form is made. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "sysfs/facts.h"

enum attribute_type { ATTRIBUTE_STRING, ATTRIBUTE_INT, ATTRIBUTE_BOOL };

struct attribute {
	const char *name; /* as the API spells it from 1.31 on; interned, so never freed */
	enum attribute_type type;
	union {
		char *string;
		int64_t number;
		bool flag;
	};
};

/* Immutable once it has a second reference, so threads may share it. */
struct device {
	atomic_int references;
	char *name;  /* a DNS label */
	char *id;    /* see sysfs/sysfs_device.h */
	char *group; /* or NULL */
	/* Decisions go by these, never by the attributes, which can be crowded out. */
	struct device_facts facts;

	/* The most useful first. Attributes and capacities together stay within the API's 32. */
	struct attribute *attributes;
	size_t attribute_count;
	size_t unpublished_count; /* These follow in the array, and are only for showing to people. */
	bool compact;             /* The strings are in the array's own block. */

	char *withheld;  /* why it is not published; NULL if it is */
	char *unhealthy; /* what is wrong with it; NULL if nothing */
	char *contested; /* of a held one: why not even its holder may take it anew; or NULL */
	char *misfit; /* what its group says that cannot work on it, which may be why it is withheld; or NULL
		       */
	bool evicts;  /* It is unhealthy, and its group wants its pods evicted for that. */
	bool cordoned;
	bool held;    /* by a prepared claim */
	int holders;  /* how many shares of it are held */
	bool retired; /* The config no longer shares it, and it stays only for those. */

	int share_claims; /* how many claims may use it at once; 0 for an exclusive device */
	int *held_slots;  /* the numbered slots that prepared claims have */
	size_t held_slot_count;

	/* Capacity "bandwidth", or 0: what a shared NIC has to divide, or what a VF is limited to. */
	int64_t bandwidth_mbps;
	/* For such a VF, the name of the PF whose link it draws on, and that link's speed. */
	char *uplink;
	int64_t uplink_mbps;
};

struct device *device_new(const char *name, const char *id);
struct device *device_copy(const struct device *device); /* a mutable one */
struct device *device_ref(struct device *device);
void device_unref(struct device *device);
DEFINE_DROP(device, struct device, device_unref)
bool device_equal(const struct device *a, const struct device *b);

/* Each replaces an attribute of that name, or else appends one. A string is made valid UTF-8; one that is
 * NULL, empty or past the API's 64 bytes is left out. */
void device_set_string(struct device *device, const char *name, const char *value);
void device_set_int(struct device *device, const char *name, int64_t value);
void device_set_bool(struct device *device, const char *name, bool value);
/* The same for each string, integer and boolean in an object. */
void device_set_all(struct device *device, const json_t *attributes);
/* Changes a string that the device has, or with NULL removes it. */
void device_replace_string(struct device *device, const char *name, const char *value);
/* Leaves the later attributes unpublished. */
void device_publish_first(struct device *device, size_t attribute_count);
/* Saves memory, for a device that will be kept. */
void device_compact(struct device *device);

const struct attribute *device_attribute(const struct device *device, const char *name);
const char *device_string(const struct device *device, const char *name); /* NULL if there is none */

/* The same two, but among the unpublished attributes too. */
const struct attribute *device_known(const struct device *device, const char *name);
const char *device_known_string(const struct device *device, const char *name);

/* The published ones: {"type": "vf", "rdma": true, ...} */
json_t *device_attributes_json(const struct device *device);

/* What stays true of a device while a pod has it: all but its health and holders. Records store this. */
json_t *device_to_json(const struct device *device);
struct device *device_from_json(const json_t *json); /* NULL if it is not such an object */

/* A group that has fewer devices on this node than its expect.devices says. */
struct shortfall {
	char group[64];
	int found, expected;
};

/* The group's, or NULL. */
const struct shortfall *shortfall_find(const struct shortfall *all, size_t count, const char *group);

/* An immutable inventory, sorted by name with strcmp. */
struct device_list {
	atomic_int references;
	struct device **devices;
	size_t count;
	struct shortfall *shortfalls; /* in the config's order; freed with the list */
	size_t shortfall_count;
};

bool device_lists_fall_short_alike(const struct device_list *a, const struct device_list *b);

/* Takes over the array and its references, and sorts it. */
struct device_list *device_list_new(struct device **devices, size_t count);
struct device_list *device_list_ref(struct device_list *list);
void device_list_unref(struct device_list *list);
DEFINE_DROP(device_list, struct device_list, device_list_unref)
struct device *device_list_find(const struct device_list *list, const char *name); /* borrowed, or NULL */
