/* STATE_PUBLISHED: what each device has been published with, and what of that it has lost. device_losses.h
 * says what for. */
#pragma once

#include "base/string_set.h"
#include "plugin/model/device.h"

enum device_part { PART_RDMA, PART_LINK, PART_GROUP };

struct waiting_pod {
	char *uid;
};

/* A device's RDMA device, its link, or one of its stays in a group. */
struct part_note {
	char *group; /* NULL for a stay in no group */
	bool published, lost;
	bool crowded_out; /* The slices had no room for its attribute, and so cannot show its loss. */
	long long second, revision; /* when the loss was published; 0 until that has been seen */
	/* Those that it has been refused for. A further pod on their claim moves the allocation's time on. */
	struct waiting_pod *pods;
	size_t pod_count;
};

struct device_note {
	char *name;
	struct part_note parts[PART_GROUP];
	struct part_note *stays; /* the oldest first; all but the last are lost */
	size_t stay_count;
};

/* The notes, with the file to oneself. */
struct device_notes {
	struct device_note *devices;
	size_t count;
	struct string_set places; /* by name; a value is the place in devices, plus one */
	bool changed;
	int lock_fd;
};

#define DEVICE_NOTES(name) AUTO(device_notes_clear) struct device_notes name = { .lock_fd = -1 }

/* Locks and reads the file. Nobody keeps it through a request. */
int device_notes_open(const char *state_dir, struct device_notes *notes, struct error *err);
int device_notes_save(const char *state_dir, const struct device_notes *notes,
		      struct error *err); /* if changed */
void device_notes_clear(struct device_notes *notes);

struct device_note *device_notes_find(const struct device_notes *notes, const char *name); /* or NULL */

/* A device that is away or withheld keeps its note: claims that were allocated it may still come. */
void device_notes_take(struct device_notes *notes, const struct device_list *list);

/* Whether the two lists would be noted alike. */
bool device_notes_alike(const struct device_list *a, const struct device_list *b);

/* Not for PART_GROUP. */
bool device_has_part(const struct device_facts *facts, enum device_part part);
