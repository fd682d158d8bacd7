/* One thing to try: the NicConfig that asks for it, and a look at whether it has happened. */
#pragma once

#include "netlink/netns.h"
#include "nic/describe.h"

/* For documentation (RFC 5737), so that no neighbour has them. */
#define STEP_ADDRESS "192.0.2.213/32"
#define STEP_ROUTE "198.51.100.0/24"
#define STEP_LINK "qualify0"

enum step_verdict { STEP_FAILED, STEP_PASSED, STEP_REFUSED, STEP_IGNORED, STEP_UNCONFIRMED, STEP_NOT_TRIED };

/* What a plan goes by. */
struct step_subject {
	const struct sysfs_device *sysfs;
	const struct device_facts *facts;
	const json_t *found; /* see picture.h */
	bool has_parts;      /* see plugin/inventory/idle.h */
	bool rdma_exclusive;
	bool for_vfio; /* Its group says attach: vfio. */
};

struct step_plan {
	json_t *config;         /* a NicConfig; where it has attach: pod, a container is started */
	const char *share_mode; /* or NULL */
	bool starts_container;  /* even so */
};

/* What a check goes by. It runs in a process of its own, which ends afterwards. */
struct step_scene {
	const struct record *record;
	const struct record_device *device;
	const struct nic_description *description;
	const struct netns *pod; /* NULL if no container was started */
};

struct qualify_step {
	const char *name;
	/* Returns why it cannot be tried on this device, or else fills plan and returns NULL. */
	const char *(*plan)(const struct qualify_step *step, const struct step_subject *subject,
			    struct step_plan *plan);
	/* Leaves what it saw in words. */
	enum step_verdict (*check)(const struct qualify_step *step, const struct step_scene *scene,
				   struct error *words);
	const void *argument;
	bool optional; /* A driver that says no to its config has refused it, and has not failed. */
};

/* Each ends in a step with no name. */
extern const struct qualify_step vf_steps[], link_steps[], rdma_steps[], vfio_steps[];

/* Plans for the device's link, or a child of it, to be in a container. Returns as a plan does. */
const char *step_plan_link(const struct step_subject *subject, const char *share_mode, bool with_address,
			   struct step_plan *plan);

/* Adds a GUID to the plan for an InfiniBand VF that has none, as a claim on that would have to. */
void step_lend_guid(const struct step_subject *subject, struct step_plan *plan);

/* Whether a picture shows a VF setting that the driver has accepted. */
enum step_verdict step_judge_setting(const char *key, const json_t *wanted, const json_t *now,
				     struct error *words);

#define STEP_HAS_PARTS "a PF with VFs can only be shared; qualify one of its VFs"

/* Opens a device node. Where it cannot, it returns a negative errno, and gives the verdict and its words. */
int step_open_node(const struct device_node *node, enum step_verdict *ret, struct error *words);

/* Whether an errno is a driver's way of saying that it cannot do something. */
bool step_is_refusal(int rc);
