/* ResourceSlices in JSON: making one from offers, and summing up one that the server has. */
#pragma once

#include "plugin/apiserver/versions.h"
#include "plugin/model/offer.h"

#define UNHEALTHY_TAINT "nic.dra/unhealthy"
#define CORDON_TAINT "nic.dra/cordon"

/* From 1.35 this is the limit as soon as one device has a taint or a counter; otherwise it is 128. Keeping
 * to it always means that a taint never moves a device. */
#define SLICE_DEVICES 64
#define SLICE_COUNTER_SETS 8

/* The optional parts of a slice, as bits. */
enum {
	SLICE_TAINTS = 1,
	SLICE_CAPACITY = 2,       /* devices that many claims share */
	SLICE_COUNTERS = 4,       /* VFs that draw on their uplink */
	SLICE_COUNTERS_APART = 8, /* 1.35+: a slice has counter sets or devices, never both */
};

struct counter_set {
	const char *uplink;
	int64_t mbps;
};

struct slice_content {
	const struct offer *offers[SLICE_DEVICES];
	size_t offer_count;
	struct counter_set sets[SLICE_COUNTER_SETS];
	size_t set_count;
};

struct slice_form {
	const struct resource_version *version;
	const char *driver, *node;
	unsigned features;
	const json_t *taint_times; /* as in struct slice, or NULL */
};

/* The uplink whose counter a device consumes where the cluster has counters, or NULL. */
const char *slice_uplink(const struct device *device);

/* Gives a device in the form of v1 the capacity for so many claims, or 0, and that bandwidth, or 0. */
void slice_add_capacity(json_t *json, int share_claims, int64_t mbps);

/* A ResourceSlice with empty metadata, of a pool with that generation and number of slices. */
json_t *slice_render(const struct slice_form *form, const struct slice_content *content, int64_t generation,
		     size_t slice_count);

/* What is remembered of a slice: enough to tell if it is right, at a fraction of its size. */
struct slice {
	char *name, *uid, *resource_version, *owner_uid, *pool;
	int64_t generation, slice_count;
	uint64_t digest;    /* of the spec but its pool; blind to order, empty values and the taints' times */
	uint64_t set_names; /* a digest of the counter sets' names; 0 if there are none */
	uint64_t report_digest; /* the hash of its node report, or 0 */
	unsigned features;      /* those that it uses */
	json_t *devices;        /* their names */
	json_t *taint_times;    /* {"<device>/<key>:<effect>": timeAdded} */

	/* If it is what the server made of something else that we sent: the digest of that. */
	uint64_t sent_digest;
	bool awaiting_echo; /* The watch has yet to report that write, so what it reports is older. */
};

/* The text of its node report, borrowed, or NULL. */
const char *slice_report(const json_t *object);

void slice_read(const json_t *object, struct slice *ret);
void slice_clear(struct slice *slice);
