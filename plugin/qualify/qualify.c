#include "plugin/qualify/qualify.h"

#include <linux/capability.h>
#include <math.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "nic/patience.h"
#include "plugin/qualify/attempt.h"
#include "plugin/qualify/custody.h"
#include "plugin/qualify/picture.h"

#define SETTLE_PAUSE 100

static const struct qualify_step *const step_lists[] = { vf_steps, link_steps, rdma_steps, vfio_steps };

static const char *const verdict_names[] = {
	[STEP_FAILED] = "failed",   [STEP_PASSED] = "passed",           [STEP_REFUSED] = "refused",
	[STEP_IGNORED] = "ignored", [STEP_UNCONFIRMED] = "unconfirmed", [STEP_NOT_TRIED] = "not-tried",
};

struct trial {
	struct custody custody;
	json_t *found, *last; /* pictures: before the first step, and after the latest */
	bool stuck;           /* A restore has failed, for this cause. */
	struct error cause;
	struct qualify_result result;
};

static void trial_clear(struct trial *trial)
{
	custody_clear(&trial->custody);
	json_decref(trial->found);
	json_decref(trial->last);
	json_decref(trial->result.report);
}

/* Without them, every step would look like a refusal by the driver. */
static int check_capabilities(struct error *err)
{
	const unsigned needed = CAP_TO_MASK(CAP_NET_ADMIN) | CAP_TO_MASK(CAP_SYS_ADMIN);
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & needed) == needed)
		return 0;
	return error_set(err, -EPERM, "qualify needs root, with the capabilities NET_ADMIN and SYS_ADMIN");
}

/* Takes a new picture, and returns how it differs from the last. A driver may still be at work, so a
 * difference counts only if it lasts. */
static json_t *settle(struct trial *trial)
{
	const struct custody *custody = &trial->custody;
	struct patience patience = { 0 };

	for (;;) {
		json_auto_t *now = NULL;
		struct error err;
		int rc = picture_take(custody->options->sysfs_root, custody->sysfs->id, &now, &err);
		json_auto_t *lines =
			rc < 0 ? json_pack("[s]", err.text) : picture_differences(trial->last, now);

		if (json_array_size(lines) && !trial->stuck && patience_pause(&patience, SETTLE_PAUSE))
			continue;
		if (now) {
			json_decref(trial->last);
			trial->last = TAKE(now);
		}
		return TAKE(lines);
	}
}

static void try_step(struct trial *trial, const struct qualify_step *step, struct step_outcome *outcome)
{
	const struct custody *custody = &trial->custody;
	const struct step_subject subject = {
		custody->sysfs,          &custody->idle.device->facts, trial->last,
		custody->idle.has_parts, custody->rdma_exclusive,      custody->idle.for_vfio
	};
	AUTO(drop_record) struct record *record = NULL;
	struct step_plan plan = { 0 };
	const char *why_not = trial->result.signal ? "the run was interrupted"
			      : trial->stuck       ? "the device could not be restored"
						   : step->plan(step, &subject, &plan);
	json_auto_t *config = plan.config;

	if (why_not) {
		outcome->verdict = error_set(&outcome->words, STEP_NOT_TRIED, "%s", why_not);
		return;
	}
	step_lend_guid(&subject, &plan);
	log_debug("trying %s", step->name);
	if (custody_record(custody, &plan, &record, &outcome->words) < 0)
		return;
	trial->stuck = attempt_run(step, &plan, record, outcome, &trial->cause) < 0;
	trial->result.signal = outcome->signal;
	if (!outcome->prepare)
		return;

	json_auto_t *lines = settle(trial);
	const char *flaw = trial->stuck ? trial->cause.text : json_string_value(json_array_get(lines, 0));
	struct error before = outcome->words;

	if (flaw)
		outcome->verdict = error_set(&outcome->words, STEP_FAILED, "%s; then it was not put back: %s",
					     before.text, flaw);
}

/* The code that a step runs names claim and device, which here are always the same. */
static const char *without_names(const char *words, const char *name)
{
	AUTO_FREE char *label = xasprintf("device %s: ", name);
	const char *at = strstr(words, label);

	return at && (at == words || text_starts_with(words, "claim ")) ? at + strlen(label) : words;
}

static json_t *step_entry(const struct trial *trial, const struct qualify_step *step,
			  const struct step_outcome *outcome)
{
	json_t *entry = json_pack("{ss ss ss}", "name", step->name, "result", verdict_names[outcome->verdict],
				  "detail", without_names(outcome->words.text, trial->custody.sysfs->name));

	if (outcome->prepare)
		json_object_set_new(entry, "milliseconds",
				    json_pack("{si si si si}", "prepare", (int)ceil(outcome->prepare),
					      "attach", (int)ceil(outcome->attach), "check",
					      (int)ceil(outcome->check), "restore",
					      (int)ceil(outcome->restore)));
	return entry;
}

static json_t *report_head(const struct custody *custody)
{
	static const char *const attributes[] = { "type",       "pciAddress", "vendor",       "device",
						  "ifName",     "linkType",   "pfName",       "eswitchMode",
						  "rdmaDevice", "driver",     "rdmaProtocol", "firmware" };
	const struct sysfs_device *sysfs = custody->sysfs;
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;
	json_t *report = json_object();
	struct utsname system;
	struct error ignored;

	json_set_text(report, "name", sysfs->name);
	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		json_set_text(report, attributes[i],
			      device_known_string(custody->idle.device, attributes[i]));
	if (sysfs->pf_id &&
	    sysfs_device_read_brief(custody->options->sysfs_root, sysfs->pf_id, &pf, &ignored) == 0)
		json_set_text(report, "pfDriver", pf->driver);
	if (sysfs->rdma_count)
		json_set_text(report, "rdmaMode", custody->rdma_exclusive ? "exclusive" : "shared");
	json_set_text(report, "kernel", uname(&system) == 0 ? system.release : NULL);
	json_set_text(report, "nicdra", NICDRA_VERSION);
	return report;
}

static void try_all(struct trial *trial)
{
	struct qualify_result *result = &trial->result;

	for (size_t i = 0; i < ARRAY_SIZE(step_lists); i++) {
		for (const struct qualify_step *step = step_lists[i]; step->name; step++) {
			struct step_outcome outcome = { .verdict = STEP_FAILED };

			result->signal = result->signal ?: attempt_pending_signal();
			try_step(trial, step, &outcome);
			result->failed |= outcome.verdict == STEP_FAILED || outcome.verdict == STEP_IGNORED;
			json_array_append_new(json_ensure_array(result->report, "steps"),
					      step_entry(trial, step, &outcome));
		}
	}
}

/* A device that could not be restored keeps the record that says how, for the daemon or the next run. */
static void finish(struct trial *trial)
{
	const struct custody *custody = &trial->custody;
	json_auto_t *now = NULL;
	struct error err;
	int rc = picture_take(custody->options->sysfs_root, custody->sysfs->id, &now, &err);
	json_t *lines = rc < 0 ? json_pack("[s]", err.text) : picture_differences(trial->found, now);

	if (trial->stuck || custody_end(custody, &trial->cause) < 0)
		json_array_append_new(lines, json_text(trial->cause.text));
	trial->result.as_found = json_array_size(lines) == 0;
	json_object_set_new(trial->result.report, "asFound", json_boolean(trial->result.as_found));
	json_object_set_new(trial->result.report, "differences", lines);
}

int qualify(const struct qualify_options *options, struct qualify_result *ret, struct error *err)
{
	AUTO(trial_clear) struct trial trial = { .custody = CUSTODY_OF(options) };
	struct error later;
	int rc = check_capabilities(err);

	rc = rc ?: custody_take(&trial.custody, err);
	rc = rc ?: picture_take(options->sysfs_root, trial.custody.sysfs->id, &trial.found, err);
	if (rc < 0 && trial.custody.record && custody_end(&trial.custody, &later) < 0)
		log_warn("%s", later.text);
	if (rc < 0)
		return rc;
	trial.last = json_incref(trial.found);
	trial.result.report = report_head(&trial.custody);
	try_all(&trial);
	finish(&trial);
	*ret = trial.result;
	trial.result.report = NULL;
	return 0;
}
