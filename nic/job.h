/* One call's view of one claimed device. Private to nic/.
 *
 * Two things outlive the call. The record's found is what nic_survey() saw:
 *
 *   driver, driverOverride, vf (netlink/vf_settings.h), rdma [{name, port, roce, software}],
 *   port, link (netlink/link.h), addresses, routes, rules, neighbors (netlink/ip.h),
 *   devconf, sysctls, ethtool (each from its header in netlink/)
 *
 * The note is the hook's. It is written before the first change and removed after the last is undone:
 *
 *   bootId, podUid, podName      whose it is
 *   namespace, pidNamespace      inodes: the pod's network namespace (with hostNetwork, its IPC namespace),
 *   hostNetwork                  and the one in which the hook sees processes
 *   others                       [{namespace, hostNetwork}] of further pods that have its device nodes
 *   rdma, rdmaMoved              the RDMA devices, as in found, and whether they leave the host
 *   index, rules                 the link in the pod, and what must be removed there with it
 *   seen, finished               for nic_describe(), and whether the hook got to its end
 */
#pragma once

#include "base/json.h"
#include "netlink/netns.h"
#include "state/record.h"
#include "sysfs/sysfs_device.h"

/* How the pod comes by a link. */
enum way {
	WAY_NODES, /* It gets none. */
	WAY_MOVE,
	WAY_CHILD, /* A new one is made on top of the device's. */
	WAY_CNI,
};

struct job {
	const struct record *record;
	const struct record_device *device;
	const json_t *interface, *vf; /* of the config, or NULL */
	enum way way;
	bool owner; /* The claim has the device to itself, and may change it. */
	bool vfio;

	/* The link's name while it is between namespaces. Nothing else has it, so a link that an interrupted
	 * call left on either side can be recognised. */
	char tag[IFNAMSIZ];

	json_t *note;       /* or NULL */
	struct netns *host; /* after job_open() */
};

/* AUTO(job_close) struct job job = job_of(record, device); */
struct job job_of(const struct record *record, const struct record_device *device);
void job_close(struct job *job);

int job_load_note(struct job *job, struct error *err);
int job_open(struct job *job, struct error *err); /* also loads the note */
int job_save_note(const struct job *job, struct error *err);
int job_remove_note(struct job *job, struct error *err);

/* Must succeed before anything is undone, or a later prepare would take the rest for a whole attachment.
 * Works on a full disk too. */
int job_mark_unfinished(const struct job *job, struct error *err);

int job_pin(const struct job *job, const struct netns *pod, struct error *err);
int job_unpin(const struct job *job, struct error *err);
bool job_is_pinned(const struct job *job);                                      /* true when in doubt */
int job_open_pin(const struct job *job, struct netns **ret, struct error *err); /* gives NULL if none */

/* Whether a process lives in any pod that the note names. True when in doubt. */
bool job_pod_lives(const struct job *job);

/* Adds a further pod to the note's others, and drops those that have ended. */
int job_add_pod(const struct job *job, ino_t namespace, bool host_network, struct error *err);

/* With attach: cni, whether the link has left the host. That happens with the sandbox, before any hook. */
bool job_cni_has_link(const struct job *job);

/* Whether a link with this hardware address is the device's, as prepare left it. */
bool job_gives_address(const struct job *job, const char *address);

int job_read_device(const struct job *job, struct sysfs_device **ret, struct error *err);

/* Fails if the host uses any of the device's links, unless the claim may take it anyway. */
int job_check_unused(const struct job *job, const struct sysfs_device *device, struct error *err);

/* The device's link on the host, whatever its name is now, waiting that long for it to appear.
 * -ENOENT: the device or its link has gone. -ENODEV: the device is there, but its link is elsewhere. */
int job_find_link(const struct job *job, msec_t patience, json_t **ret, struct error *err);

/* The same for the survey, which has just read the device and knows no link yet. */
int job_first_link(const struct job *job, const struct sysfs_device *device, msec_t patience, json_t **ret,
		   struct error *err);

/* The same in a pod, by what its sysfs shows. -ENODEV: it is not there. */
int job_find_link_in(const struct job *job, const struct netns *pod, json_t **ret, struct error *err);

/* The link on the host that a child is made on. */
int job_find_parent(const struct job *job, json_t **ret, struct error *err);

/* A driver's probe, and the kernel's clean-up of a dead namespace, both deliver links late. */
#define LINK_PATIENCE 5000
#define POLL_INTERVAL 5
