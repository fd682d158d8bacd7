/* What the SR-IOV network operator makes of several policies for one PF. */
#pragma once

#include "plugin/import/source.h"

struct node_policy {
	struct source *source;
	const json_t *spec;
	char *resource;
	json_t *pfs;   /* its nicSelector, with the keys of a selector: vendors, devices, pfNames, rootDevices
			*/
	json_t *nodes; /* labels; never NULL */
	int priority, vf_count;
	int mtu;    /* 0: none */
	bool added; /* It has its groups, or is getting them. */
};

/* False if their nodes or their PFs surely differ. */
bool policies_may_meet(const struct node_policy *a, const struct node_policy *b);

/* The PFs of one of the policies, in parts that each have one number of VFs and one MTU: a new array of
 * objects with "pfs" and "nodes", which narrow the policy's, and "pf", as a group has it. Where parts
 * overlap, the first counts. policies begins with the one that wins. */
json_t *pf_merge(const struct node_policy *policies, size_t count, const struct node_policy *policy);
