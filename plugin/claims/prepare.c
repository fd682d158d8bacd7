/* NodePrepareResources for one claim. The order of the steps is what makes a crash harmless:
 *
 *   plan, reserve addresses, survey   nothing on the node has changed
 *   index the owner, save the record  from here on, unprepare can undo anything
 *   change the devices
 *   write the CDI spec                its presence says that all of the above was done
 */
#include <sys/param.h>

#include "base/chore.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"
#include "cdi/spec.h"
#include "nic/nic.h"
#include "plugin/apiserver/claim.h"
#include "plugin/claims/addresses.h"
#include "plugin/claims/context.h"
#include "plugin/claims/owners.h"
#include "plugin/claims/plan.h"
#include "plugin/claims/release.h"
#include "plugin/claims/report.h"
#include "plugin/claims/usage.h"

/* How long a claim that is already prepared waits for the API server before its record answers instead. */
#define RECHECK_TIME 3000

struct job {
	struct claims *claims;
	const struct claim_ref *claim;
	msec_t deadline;
	struct allocation *fetched;          /* from the API server */
	const struct allocation *allocation; /* that, or what a 1.30 kubelet sent */
	struct record *record;
};

static void job_clear(struct job *job)
{
	allocation_free(job->fetched);
	record_free(job->record);
}

static int fetch(struct job *job, msec_t deadline, struct error *err)
{
	const struct claims_options *options = &job->claims->options;
	int rc = api_claim_read(options->api, options->host.driver, job->claim, deadline, &job->fetched, err);

	job->allocation = job->allocation ?: job->fetched;
	return rc;
}

static bool was_completed(const struct record *record)
{
	return record_is_of_this_boot(record) &&
	       (cdi_exists(record->host.cdi_dir, record->host.driver, record->uid) ||
		usage_in_container(record));
}

/* The steps after the record. Each can be repeated, and none disturbs a device that a pod has. */
static int carry_out(const struct record *record, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		AUTO_FREE char *folder = record_run_path(record, device, "");
		int rc = dir_make(folder, 0755, FILE_VOLATILE, err) ?: nic_apply(record, device, err);

		if (rc < 0)
			return error_wrap(err, rc, "device %s", device->offer);
	}

	int rc = cdi_write(record, err);
	return MIN(rc, 0);
}

static int survey(struct record *record, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		int rc = nic_survey(record, &record->devices[i], err);

		if (rc < 0)
			return error_wrap(err, rc, "device %s", record->devices[i].offer);
	}
	return 0;
}

/* Takes the devices and changes them, or leaves them as they were. */
static int take(const struct job *job, struct record *record, struct error *err)
{
	AUTO(owners_unlock) struct device_locks locks = { 0 };
	AUTO_FREE char *lock_file = record_lock_file(record->state_dir);
	AUTO_FD int steady = lock_take_shared(lock_file, VF_COUNT_LOCK, job->deadline, err);
	int rc = steady < 0 ? steady : owners_lock(record, job->deadline, &locks, err);
	struct error undo;

	if (rc < 0)
		return rc;
	rc = owners_check(record, err);
	if (rc == -EBUSY)
		chore_request(job->claims->orphans, 0); /* The holder may be one. */
	rc = rc ?: survey(record, err);
	if (rc < 0)
		return rc;

	rc = owners_add(record, err) ?: record_save(record, err);
	drop_fd(&steady);
	rc = rc ?: carry_out(record, err);
	/* A kubelet does not always unprepare what failed, so that cannot be left to it. */
	if (rc < 0 && release_locked(record, &undo) < 0)
		log_error("cannot roll back: %s", undo.text);
	return rc;
}

static struct device_list *await_inventory(const struct job *job, struct node_config **ret_config)
{
	struct device_list *devices;

	while (!(devices = inventory_list(job->claims->options.inventory, ret_config)) &&
	       clock_until(job->deadline) > 0)
		clock_sleep(20);
	return devices;
}

/* If job->record is set, it is the claim's record of an earlier boot, which stands until it is replaced. */
static int prepare_anew(struct job *job, struct error *err)
{
	const struct claims_options *options = &job->claims->options;
	AUTO(drop_node_config) struct node_config *config = NULL;
	AUTO(drop_device_list) struct device_list *devices = await_inventory(job, &config);
	AUTO(drop_record) struct record *record = NULL;

	if (!devices)
		return error_set(err, -EAGAIN,
				 "the node config needs the Node's labels, which could not be read yet");

	const struct plan_input input = { options->state_dir, &options->host, job->claim, job->fetched,
					  job->allocation,    devices,        config };
	int rc = plan_record(&input, &record, err);
	if (rc < 0)
		return rc;

	rc = addresses_reserve(job->claims, config, record, job->record, job->deadline, err)
		     ?: take(job, record, err);
	if (rc < 0 || job->record)
		addresses_give_back(job->claims, record);
	if (rc < 0)
		return rc;

	record_free(job->record);
	job->record = TAKE(record);
	report_claim(job->claims, job->record, false);
	return 0;
}

static int prepare_again(const struct job *job, struct error *err)
{
	AUTO(owners_unlock) struct device_locks locks = { 0 };

	return owners_lock(job->record, job->deadline, &locks, err) ?: carry_out(job->record, err);
}

/* Undoes a record that cannot be built on: one of a prepare or unprepare that was cut short, or of an
 * earlier allocation of the same claim. */
static int discard(struct job *job, struct error *err)
{
	if (usage_in_container(job->record))
		return error_set(err, -EBUSY, "a container still has the devices of its earlier allocation");

	int rc = release_record(job->record, job->deadline, err);
	addresses_give_back(job->claims, job->record);
	record_free(TAKE(job->record));
	return rc;
}

static int prepare(struct job *job, struct error *err)
{
	const char *state_dir = job->claims->options.state_dir;
	AUTO_FD int lock = record_lock_claim(state_dir, job->claim->uid, job->deadline, err);

	if (lock < 0)
		return lock;

	int rc = record_load(state_dir, job->claim->uid, &job->record, err);
	if (rc < 0 && rc != -ENOENT)
		return rc;

	/* A kubelet that restarts prepares its running pods' claims again, perhaps during an outage. */
	bool completed = job->record && was_completed(job->record);
	rc = fetch(job, completed ? MIN(job->deadline, clock_now() + RECHECK_TIME) : job->deadline, err);
	/* The record stands in for a server that cannot say, never for one that says no. */
	if (rc == -ENOENT || rc == -ESTALE || rc == -ENODATA)
		return rc;
	if (completed && (!job->allocation || plan_matches(job->record, job->allocation)))
		return prepare_again(job, err);
	if (rc < 0)
		return rc;

	if (job->record && !record_is_of_this_boot(job->record) && plan_matches(job->record, job->allocation))
		rc = release_devices(job->record, err);
	else if (job->record)
		rc = discard(job, err);
	return rc ?: prepare_anew(job, err);
}

static void answer(const struct record *record, struct prepared *ret)
{
	*ret = (struct prepared){ 0 };
	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];

		*APPEND(ret->devices, ret->count) = (struct prepared_device){
			.request = xstrdup(device->request),
			.pool = xstrdup(record->host.node),
			.device = xstrdup(device->offer),
			.share_id = xstrdup(device->share_id),
			.cdi_id = cdi_device_id(record, device),
		};
	}
}

int claims_prepare(struct claims *claims, const struct claim_ref *claim, const struct allocation *sent,
		   msec_t deadline, struct prepared *ret, struct error *err)
{
	AUTO(job_clear) struct job job = { claims, claim, deadline, .allocation = sent };
	int rc = claim_ref_check(claim, err);
	AUTO_FREE char *label = rc < 0 ? NULL : xasprintf("%s/%s", claim->namespace, claim->name);

	LOG_SCOPE(.claim = label);
	rc = rc ?: prepare(&job, err);
	if (rc != 0) {
		log_warn("cannot prepare: %s", err->text);
		return rc;
	}
	answer(job.record, ret);
	report_to_log(job.record, "prepared");
	return 0;
}
