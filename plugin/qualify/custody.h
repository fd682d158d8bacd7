/* Having one idle device to oneself, by a trial's record (see state/record.h), for the whole of a run. */
#pragma once

#include "plugin/inventory/idle.h"
#include "plugin/qualify/qualify.h"
#include "plugin/qualify/step.h"

/* AUTO(custody_clear) struct custody custody = CUSTODY_OF(options); */
struct custody {
	const struct qualify_options *options;
	struct idle_answer idle;
	struct sysfs_device *sysfs; /* as it was found */
	bool rdma_exclusive;

	char *uid;
	int trial_lock, claim_lock;
	struct record *record; /* the first, which asks for nothing */
};

#define CUSTODY_OF(of) ((struct custody){ .options = (of), .trial_lock = -1, .claim_lock = -1 })

/* First puts back what earlier runs have left. Errors are those of qualify(). */
int custody_take(struct custody *custody, struct error *err);

/* Ends the hold, once the device has been restored. */
int custody_end(const struct custody *custody, struct error *err);
void custody_clear(struct custody *custody);

/* A record of the trial, as prepare would make it for that plan. */
int custody_record(const struct custody *custody, const struct step_plan *plan, struct record **ret,
		   struct error *err);
