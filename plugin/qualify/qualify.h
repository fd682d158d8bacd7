/* `nicdra qualify`: takes one idle device through all that a claim could do to it, and compares it with how
 * it was found. docs/commands.md describes the steps and the report.
 *
 *   qualify.c    finds the device, holds it, and runs the steps
 *   step.h       what a step is; step_*.c have them
 *   attempt.c    one step: prepare, attach, check and restore, with the daemon's and the hook's own code
 *   picture.c    the device's state, and how two states differ */
#pragma once

#include "plugin/config/node_config.h"

struct qualify_options {
	const char *device; /* as the user has typed it */
	const char *driver, *state_dir, *sysfs_root, *dev_root, *cdi_dir;
	struct node_config *config;
	json_t *foreign; /* the device plugins' devices, or NULL */
	json_t *labels;  /* the Node's, or NULL */
};

struct qualify_result {
	json_t *report;
	bool failed;   /* A step has. */
	bool as_found; /* The device is as it was, and no longer held. */
	int signal;    /* the one that cut the run short, or 0 */
};

/* Call this before any thread starts. SIGINT, SIGTERM and SIGHUP then end a run in good order. */
void qualify_block_signals(void);

/* An error means that nothing was tried. -ENXIO: the name does not fit exactly one device. -EBUSY: it is in
 * use. -ENOTRECOVERABLE: an earlier run has left it changed, and it cannot be put back. */
int qualify(const struct qualify_options *options, struct qualify_result *ret, struct error *err);
