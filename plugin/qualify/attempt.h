/* One step, as a claim's life: prepare, a container's start, the step's check, and unprepare.
 *
 * All between the record and the restore happens in a child process. Killing that is as safe as any crash, so
 * a signal takes effect at once, and a library that hangs or crashes fails one step only. */
#pragma once

#include "plugin/qualify/step.h"

struct step_outcome {
	enum step_verdict verdict;
	struct error words;
	int signal; /* the one that cut it short, or 0 */
	/* In milliseconds; 0 for what did not happen. */
	double prepare, attach, check, restore;
};

/* Takes a signal that should end the run, or returns 0. See qualify_block_signals(). */
int attempt_pending_signal(void);

/* The record replaces the trial's last one, and stays. An error means that the device could not be restored.
 */
int attempt_run(const struct qualify_step *step, const struct step_plan *plan, struct record *record,
		struct step_outcome *ret, struct error *err);
