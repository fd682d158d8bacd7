/* Learns which optional parts of a slice the cluster keeps. No API lists its feature gates, and it drops the
 * fields of a closed one silently, so the way to ask is a create with dryRun, which stores nothing. */
#pragma once

#include "plugin/apiserver/slice.h"

/* Zero it to start. The members are sets of SLICE_ bits. */
struct features {
	unsigned known, present;
	unsigned reported_missing;
	bool doubt_slices; /* They may have been written under other gates. */
};

/* Settles the features that the devices need. in_slices are those that the node's slices use now. */
int features_learn(struct features *features, struct api *api, const struct slice_form *form,
		   const struct device_list *devices, unsigned in_slices, struct error *err);

/* The server has dropped these from a slice. */
void features_lose(struct features *features, unsigned lost);

/* The server may have been replaced. */
void features_forget(struct features *features);
