/* NodePrepareResources for one claim. The order of the steps is what makes a crash harmless:
 *
 *   resolve, reserve, inspect         nothing on the node has changed
 *   index the owner, save the record  from here on, unprepare can undo anything
 *   change the devices
 *   write the CDI spec                its presence says that all of the above was done
 */
#include <sys/param.h>

#include "base/background_task.h"
#include "base/log.h"
#include "base/workers.h"
#include "cdi/description.h"
#include "cdi/spec.h"
#include "nic/nic.h"
#include "plugin/apiserver/claim.h"
#include "plugin/claims/address_sweep.h"
#include "plugin/claims/addresses.h"
#include "plugin/claims/context.h"
#include "plugin/claims/device_losses.h"
#include "plugin/claims/early_moves.h"
#include "plugin/claims/numbered_names.h"
#include "plugin/claims/record_flush.h"
#include "plugin/claims/release.h"
#include "plugin/claims/report.h"
#include "plugin/claims/resolve.h"
#include "plugin/claims/runtime_check.h"
#include "state/owner_index.h"

/* How long a claim that is already prepared waits for the API server before its record answers instead. */
#define RECHECK_TIME 3000
#define VF_COUNT_SLICE 50

struct prepare_call {
	struct claims *claims;
	const struct claim_ref *claim;
	msec_t deadline;
	struct allocation *fetched;          /* from the API server */
	const struct allocation *allocation; /* that, or what a 1.30 kubelet sent */
	struct record *record;
	struct node_config *config; /* of a first prepare */
	struct claim_description description;
	struct patience patience;
};

static void call_clear(struct prepare_call *call)
{
	allocation_free(call->fetched);
	record_free(call->record);
	node_config_unref(call->config);
	claim_description_clear(&call->description);
}

static int fetch(struct prepare_call *call, msec_t deadline, struct error *err)
{
	const struct claims_options *options = &call->claims->options;
	int rc = api_claim_read(options->api, options->host.driver, call->claim, deadline, &call->fetched,
				err);

	call->allocation = call->allocation ?: call->fetched;
	return rc;
}

/* Returns 1 or 0, or a negative errno. */
static int was_completed(const struct record *record, struct error *err)
{
	if (!record || !record_is_of_this_boot(record))
		return 0;

	int rc = cdi_exists(record->host.cdi_dir, record->host.driver, record->uid, err);
	return rc ?: nic_claim_is_in_use(record);
}

/* The steps after the record. Each can be repeated, and none disturbs a device that a pod has. */
static int apply_record(struct prepare_call *call, struct record *record, struct error *err)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < record->device_count; i++)
		rc = description_make_folder(record, &record->devices[i], err);
	rc = rc ?: nic_apply_within(record, &call->patience, err);
	rc = rc ?: nic_describe_claim(record, &call->description, err);
	rc = rc ?: cdi_write(record, &call->description, err);
	return MIN(rc, 0);
}

static int share_exclusion(const struct prepare_call *call, const struct record *record)
{
	AUTO(string_set_clear) struct string_set names = { 0 };

	for (size_t i = 0; i < record->device_count; i++) {
		string_set_add(&names, record->devices[i].name);
		for (size_t j = 0; j < record->devices[i].lower_count; j++)
			string_set_add(&names, record->devices[i].lowers[j].name);
	}
	return inventory_share_exclusion(call->claims->options.inventory, &names);
}

/* The lock is one for the whole node. While this daemon has it for PFs that do not concern the claim, a
 * duplicate of that descriptor keeps any other change out just as well. */
static int lock_vf_count(const struct prepare_call *call, const struct record *record, struct error *err)
{
	for (;;) {
		msec_t until = MIN(call->deadline, clock_now() + VF_COUNT_SLICE);
		int fd = state_lock_shared(record->state_dir, LOCK_VF_COUNT, NULL, until, err);

		if (fd != -ETIMEDOUT || clock_until(call->deadline) == 0)
			return fd;
		fd = share_exclusion(call, record);
		if (fd >= 0)
			return fd;
	}
}

/* A record of an earlier boot must not be replaced by one that a power cut could empty. */
static int save(const struct prepare_call *call, const struct record *record, struct error *err)
{
	enum file_sync sync = call->record ? FILE_DURABLE : record_flush_needed(record);
	int rc = record_save(record, sync, err);

	if (sync == FILE_DEFERRED)
		record_flush_soon(call->claims->flush, record->uid);
	return rc;
}

/* Makes the claim its devices' owner. Only this step holds locks that other claims need. */
static int become_owner(const struct prepare_call *call, struct record *record, bool *ret_began,
			struct error *err)
{
	AUTO(lock_set_clear) struct lock_set locks = { 0 };
	AUTO_FD int vf_count_lock = lock_vf_count(call, record, err);
	int rc = MIN(vf_count_lock, 0);

	rc = rc ?: owners_lock(record, call->deadline, &locks, err);
	rc = rc ?: owners_check(record, err);
	rc = rc ?: nic_inspect(record, err);
	rc = rc ?: addresses_reserve_inherited(call->claims, call->config, record, call->deadline, err);
	if (rc < 0)
		return rc;
	*ret_began = true;
	rc = owners_add(record, err);
	return rc ?: save(call, record, err);
}

/* Takes the devices and changes them, or leaves them as they were. */
static int take(struct prepare_call *call, struct record *record, struct error *err)
{
	msec_t pause = 0;
	bool began = false;
	struct error undo;
	int rc = nic_find_lowers(record, err);

	if (rc < 0)
		return rc;
	while ((rc = become_owner(call, record, &began, err)) == -EINPROGRESS &&
	       patience_pause(&call->patience, clock_backoff(&pause, 5, 100)))
		;
	rc = rc ?: apply_record(call, record, err);
	/* A kubelet does not always unprepare what failed, so that cannot be left to it. */
	if (rc < 0 && began && release_record(record, FILE_DURABLE, &undo) < 0)
		log_error("cannot roll back: %s", undo.text);
	return rc;
}

static struct device_list *await_inventory(const struct prepare_call *call, struct node_config **ret_config)
{
	struct device_list *devices;

	while (!(devices = inventory_list(call->claims->options.inventory, ret_config)) &&
	       clock_until(call->deadline) > 0)
		workers_sleep(20);
	return devices;
}

/* If call->record is set, it is the claim's record of an earlier boot, which stands until it is replaced. */
static int prepare_anew(struct prepare_call *call, struct error *err)
{
	const struct claims_options *options = &call->claims->options;
	AUTO(drop_device_list) struct device_list *devices = await_inventory(call, &call->config);
	AUTO(drop_record) struct record *record = NULL;

	if (!devices)
		return error_set(err, -EAGAIN,
				 "the node config needs the Node's labels, which could not be read yet");

	const struct resolve_input input = { options->state_dir, &options->host, call->claim, call->fetched,
					     call->allocation,   devices,        call->config };
	int rc = runtime_check(call->claims, call->deadline, err);

	rc = rc ?: resolve_record(&input, &record, err);
	rc = rc ?: numbered_names_assign(call->claims, &input, record, call->deadline, err);
	if (rc < 0)
		return rc;

	rc = device_losses_check(call->claims->losses, record, &input, call->record, call->deadline, err);
	if (rc < 0)
		return rc;

	rc = addresses_reserve(call->claims, call->config, record, call->allocation, call->record,
			       call->deadline, err);
	rc = rc ?: take(call, record, err);
	if (rc < 0 || call->record)
		address_sweep_soon(call->claims->address_sweep);
	if (rc < 0)
		return rc;
	address_sweep_keep(call->claims->address_sweep, record);

	record_free(call->record);
	call->record = TAKE(record);
	early_moves_expect(call->claims->early_moves, call->record);
	report_claim(call->claims, call->record, &call->description);
	return 0;
}

/* Undoes a record that cannot be built on: one of a prepare or unprepare that was cut short, or of an
 * earlier allocation of the same claim. */
static int discard(struct prepare_call *call, struct error *err)
{
	if (nic_claim_is_in_use(call->record))
		return error_set(err, -EBUSY, "a container still has the devices of its earlier allocation");

	int rc = release_record(call->record, FILE_DURABLE, err);
	address_sweep_give_back(call->claims->address_sweep, call->record);
	record_free(TAKE(call->record));
	return rc;
}

static int prepare(struct prepare_call *call, struct error *err)
{
	const char *state_dir = call->claims->options.state_dir;
	AUTO_FD int lock = state_lock(state_dir, LOCK_CLAIM, call->claim->uid, call->deadline, err);

	if (lock < 0)
		return lock;

	int rc = record_load(state_dir, call->claim->uid, &call->record, err);
	if (rc < 0 && rc != -ENOENT)
		return rc;

	/* A kubelet that restarts prepares its running pods' claims again, perhaps during an outage. */
	int completed = was_completed(call->record, err);
	if (completed < 0)
		return completed;
	rc = fetch(call, completed ? MIN(call->deadline, clock_now() + RECHECK_TIME) : call->deadline, err);
	/* The record stands in for a server that cannot say, never for one that says no. */
	if (rc == -ENOENT || rc == -ESTALE || rc == -ENODATA)
		return rc;
	if (completed && (!call->allocation || record_matches_allocation(call->record, call->allocation)))
		return apply_record(call, call->record, err);
	if (rc < 0)
		return rc;

	if (call->record && !record_is_of_this_boot(call->record) &&
	    record_matches_allocation(call->record, call->allocation))
		rc = release_devices(call->record, err);
	else if (call->record)
		rc = discard(call, err);
	return rc ?: prepare_anew(call, err);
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
	AUTO(call_clear) struct prepare_call call = { claims, claim, deadline, .allocation = sent };
	int rc = claim_ref_check(claim, err);
	AUTO_FREE char *label = rc < 0 ? NULL : xasprintf("%s/%s", claim->namespace, claim->name);

	LOG_SCOPE(.claim = label);
	rc = rc ?: prepare(&call, err);
	/* Whoever has the device or the address may be an orphan. */
	if (rc == -EBUSY || rc == -EADDRINUSE || rc == -EADDRNOTAVAIL)
		background_task_request(claims->orphans, 0);
	if (rc != 0) {
		log_warn("cannot prepare: %s", err->text);
		return rc;
	}
	answer(call.record, ret);
	report_to_log(call.record, "prepared");
	return 0;
}
