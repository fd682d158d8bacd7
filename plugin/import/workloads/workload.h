/* A workload on its way from the networks annotation and extended resources to claims.
 *
 * Its attachments are read, and those that can leave Multus get their settings. Each of those, and each
 * device that it asks for with no network, is then a request, and the requests are gathered into claims. */
#pragma once

#include <stdint.h>

#include "plugin/import/networks/network.h"
#include "plugin/import/source.h"

#define NETWORKS_ANNOTATION "k8s.v1.cni.cncf.io/networks"
#define LAST_APPLIED_ANNOTATION "kubectl.kubernetes.io/last-applied-configuration"

/* A set of a workload's requests is a bit for each. */
typedef uint64_t request_set;
#define WORKLOAD_REQUESTS_MAX 64
#define REQUEST_BIT(index) ((request_set)1 << (index))

/* One network of one pod. */
struct attachment {
	char *namespace, *name, *interface;
	struct network *network; /* NULL if the input does not have it */
	json_t *entry;           /* what the pod asks for, as an item of the annotation's JSON form */
	bool stays;              /* with Multus */
	bool primary;            /* it is the pod's default network, and not in the annotation */
	json_t *wanted;          /* the whole NicConfig that gives the pod what it had */
	struct attachment *bond; /* of which it is a port, or NULL */
};

struct workload_request {
	char *name;
	char *about; /* what its claim is named after */
	const char *class;
	json_t *config; /* what the claim says itself: a NicConfig's fields, or none */
	int count;
	const char *list;                    /* the resource in whose PCIDEVICE_* variable it is, or NULL */
	request_set claim;                   /* the requests that share its claim, itself among them */
	const struct attachment *attachment; /* or NULL */
};

struct workload {
	struct source *source;
	json_t *object;                   /* the copy that is rewritten */
	json_t *template;                 /* within it: what has the pod's metadata and spec */
	const json_t *old_template;       /* the same within the source */
	bool patches;                     /* kubectl apply may remove only what it names as null */
	const struct string_set *objects; /* of the input, for workload_find() */

	struct attachment *attachments;
	size_t attachment_count;
	bool comma_form; /* of the annotation */
	struct workload_request requests[WORKLOAD_REQUESTS_MAX];
	size_t request_count;
	json_t *replaced;        /* an item of the pod's resourceClaims, or NULL */
	request_set replacement; /* what that is to ask for */
};

/* An object of the input in the workload's namespace, or NULL. */
const struct source *workload_find(const struct workload *workload, const char *kind, const char *name);

/* workload_object.c */

/* The member, which is added if it is missing or null, as after `resources:` alone. Borrowed. */
json_t *workload_mapping(json_t *object, const char *key);
json_t *workload_list(json_t *object, const char *key);
void workload_remove(const struct workload *workload, json_t *object, const char *key);
/* Take out what the cluster had added, so that the object can be created again, and its pods scheduled. */
void workload_clean(const char *kind, json_t *object);
void workload_clean_template(struct workload *workload);

/* networks_annotation.c */

/* Returns false, with a note, if the annotation cannot be read. */
bool networks_annotation_read(struct workload *workload);
/* Leaves only the attachments that stay, under the names that they had. */
void networks_annotation_write(struct workload *workload);
/* Takes over entry, whose keys are spelled as usual. The result is valid until the next call. */
struct attachment *workload_attach(struct workload *workload, const char *namespace, const char *name,
				   const char *interface, json_t *entry);

/* attachment_layers.c */

/* Decides which attachments stay with Multus, and says why. */
void attachments_choose(struct workload *workload);
/* Has it stay, with a note that ends in the reason. */
void attachment_keep(struct workload *workload, struct attachment *attachment, const char *format, ...)
	PRINTF_LIKE(3, 4);
/* The part of what it wants that has its link's addresses and routes. Borrowed. */
json_t *attachment_link(const struct attachment *attachment);
/* Puts what each bond and VLAN wants into the attachments beneath it. */
void attachments_fold_layers(struct workload *workload);

/* attachment_settings.c */

/* The usual spelling of a key of the annotation, or NULL if Multus has no such key. */
const char *attachment_key_known(const char *key);
/* Fills in what each attachment that leaves Multus wants. */
void attachments_settle(struct workload *workload);

/* workload_requests.c. Each returns NULL, with a note, if the workload cannot be rewritten. */

struct workload_request *request_for_attachment(struct workload *workload,
						const struct attachment *attachment);
/* For devices that the pod had with no network. */
struct workload_request *request_for_devices(struct workload *workload, const char *resource, int count);
struct workload_request *request_for_shared_pool(struct workload *workload, const char *name);
void requests_join(struct workload *workload, request_set requests);
/* Keeps it out of its PCIDEVICE_* variable. */
void request_unlist(struct workload_request *request);

/* claim_templates.c */

/* Whether the release of the output can keep the configs of several classes in one claim apart. */
bool claims_can_mix_classes(const struct import *import);
/* Whether its scheduler gives different devices to two claims of one pod that could have the same. */
bool claims_can_compete(const struct import *import);
/* Writes the template of a claim and lists it in the pod. Returns the pod's name for it, borrowed. */
const char *workload_add_claim(struct workload *workload, request_set claim);
/* "<about>-<hash>" for an object whose spec cannot be changed, which the caller frees. */
char *name_by_content(const char *about, const json_t *content);

/* pod_*.c and virtual_machines.c. A rewrite returns whether the object was rewritten. */

bool pod_uses_networks(const struct import *import, const json_t *template);
bool pod_rewrite(struct workload *workload);
bool machine_uses_networks(const struct import *import, const json_t *template);
bool machine_rewrite(struct workload *workload);
