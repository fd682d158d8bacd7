/* Giving one container all its devices, of any number of claims, in one pass.
 *
 *   attach_pass_run()      checks all, moves all, configures all
 *   attach_pass_wait()     waits for all their carriers, ports and GIDs together, and verifies their paths;
 *                          only this one needs no lock
 *   attach_pass_finish()   announces their addresses, and notes what the container is to be told
 *
 * Before the pod has a container, the daemon may make a pass of attach_pass_move_early() alone.
 *
 * It runs at every start of every container. A device that the pod has already is compared with its claim,
 * and mended. A step that fails takes back the devices that this pass brought, and its error names claim and
 * device. */
#pragma once

#include <sys/types.h>

#include "nic/patience.h"
#include "state/record.h"

struct nic_container {
	pid_t pid;
	const char *sandbox;      /* in place of that for an early move: the node's path of the namespace */
	int sandbox_fd;           /* and a descriptor of it */
	const char *pod_uid;      /* or NULL if the runtime does not say */
	const char *pod_name;     /* "namespace/name", or NULL */
	struct patience patience; /* what is left of the time for its start */
};

struct attach_pass;

/* The pass borrows the container, and each record and device. */
int attach_pass_open(const struct nic_container *container, struct attach_pass **ret, struct error *err);
void attach_pass_add(struct attach_pass *pass, const struct record *record,
		     const struct record_device *device);
void attach_pass_close(struct attach_pass *pass);
DEFINE_DROP(attach_pass, struct attach_pass, attach_pass_close)

/* Checks and moves the links, and leaves them down and under their tags for the hook. It passes over a device
 * that a hook has come to first, or that could not move alone. Add only devices that the first allows. */
bool attach_may_move_early(const struct record_device *device);
int attach_pass_move_early(struct attach_pass *pass, struct error *err);

/* Takes one of the claim's links back that was moved early, and that no hook has taken over. Returns 1, or 0
 * if there is none. */
int attach_return_one_early(const struct record *record, struct error *err);

int attach_pass_run(struct attach_pass *pass, bool *ret_must_wait, struct error *err);

/* What does not come in time is done without, and attach_warning() tells of it. With interface.verify,
 * attach_pass_finish() fails instead. */
void attach_pass_wait(struct attach_pass *pass);

/* May return this once, when an address that came after the wait has no GID yet, or a gateway to verify:
 * wait, and call it again. */
#define ATTACH_WAIT_AGAIN 1
int attach_pass_finish(struct attach_pass *pass, struct error *err);

/* The device at which a step has failed, or NULL. */
const struct record_device *attach_pass_culprit(const struct attach_pass *pass);

/* What the device lacked when its container last started, or NULL. The caller frees it. */
char *attach_warning(const struct record *record, const struct record_device *device);

/* Puts the claim and the device in front of an error, and returns code. */
int attach_blame(struct error *err, int code, const struct record *record,
		 const struct record_device *device);
