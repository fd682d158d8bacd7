/* A network is one CNI config: an attachment definition's, a file's, or the one that an operator makes from
 * its own kind. Each plugin of the config has a reader, which adds its part to one NicConfig. */
#pragma once

#include "plugin/import/source.h"

enum network_role {
	NETWORK_LEFT,   /* not imported: it stays with Multus */
	NETWORK_DEVICE, /* a pod claims a device from its class */
	NETWORK_LAYER,  /* made of links that the pod has already, as a bond is; see lone_layers.c */
};

/* What a pod may ask for in its networks annotation, and get. */
enum network_capability {
	NETWORK_IPS = 1 << 0,
	NETWORK_VF_MAC = 1 << 1,   /* "mac", set through the PF */
	NETWORK_LINK_MAC = 1 << 2, /* "mac", set on the link alone */
	NETWORK_GUID = 1 << 3,     /* "infiniband-guid" */
	NETWORK_TUNING = 1 << 4,   /* the tuning plugin's keys, in "cni-args" */
};

struct network {
	struct source *source; /* the object of the input */
	struct source *main;   /* its first plugin, once that has been read */
	char *namespace, *name;
	const char *type;          /* of its first plugin, or NULL */
	const char *node_selector; /* the annotation that the resources injector gives pods, or NULL */
	enum network_role role;
	char *class; /* a valid name that no other network has, also if there is no such class */
	/* The extended resource that a pod asked for beside it, as groups name it and as its source does; or
	 * NULL. */
	char *resource, *written_resource;
	char *group;                         /* if set, the class selects this group and not the resource */
	const struct host_links *host_links; /* if set, it selects these, whichever group they are in */
	json_t *config;                      /* a NicConfig */
	json_t *links; /* the names of those beneath it: of the pod's links, or of a device's the host's */
	/* Arrays of texts, for sbr: the subnets of its addresses, and the gateways of written ones. */
	json_t *subnets, *gateways;
	unsigned capabilities; /* of enum network_capability */
	bool vfio;             /* the pod gets the function, and no link */
	bool used;             /* by a pod of the input */
};

/* NULL if the input has no such network. One that is left is found too. */
struct network *import_find_network(const struct import *import, const char *namespace, const char *name);

/* Adds a network that is left until network_read(). NULL, after a note, if there is one of that name. */
struct network *network_new(struct source *source, const char *namespace, const char *name,
			    const char *resource);

/* Reads its CNI config, and adds its class. config is NULL if a note has said why there is none. */
void network_read(struct network *network, struct source *config);

/* network->config's "interface", which is added if it is missing. Borrowed. */
json_t *network_interface(struct network *network);

/* Sets a field of network->config, such as "vf.vlan", if the daemon would take the value. Shares it. */
int network_try(struct network *network, const char *field, json_t *value, struct error *err);

/* The same, for the value of a plugin's key, which a note names if it is left. value may be NULL. */
void network_set(struct network *network, struct source *plugin, const char *key, const char *field,
		 json_t *value);

/* The name of the resource that its class selects, or NULL if it has none. */
const char *network_resource(const struct network *network);

/* network->vfio as it will be, for a main plugin's reader that has chosen its device. */
bool network_is_vfio(const struct network *network);

/* What there is to know of its class, once it has one. */
void network_advise(const struct network *network);

/* Adds a class with the network's devices and another NicConfig, which is shared. */
int network_add_class(const struct network *network, const char *name, json_t *config, struct error *err);
