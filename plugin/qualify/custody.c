#include "plugin/qualify/custody.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "netlink/rdma_device.h"
#include "nic/nic.h"
#include "plugin/claims/claims.h"
#include "plugin/claims/record_watch.h"
#include "plugin/claims/release.h"
#include "plugin/claims/trials.h"
#include "plugin/config/nic_config.h"
#include "plugin/config/nic_schema.h"
#include "plugin/qualify/hidden_use.h"
#include "state/owner_index.h"

#define LOCK_WAIT 60000

int custody_record(const struct custody *custody, const struct step_plan *plan, struct record **ret,
		   struct error *err)
{
	const struct qualify_options *options = custody->options;
	/* It has no node, no files for Multus and no hook. */
	const struct record_host host = {
		options->driver, "", options->sysfs_root, options->dev_root, options->cdi_dir, "", ""
	};
	json_auto_t *layers = json_pack("[O]", plan->config);
	json_auto_t *published = device_to_json(custody->idle.device);
	json_auto_t *config = NULL;
	const char *boot_id = NULL;

	json_set_text(plan->config, "apiVersion", CONFIG_API_VERSION);
	json_set_text(plan->config, "kind", "NicConfig");

	const struct nic_config_sources sources = { .class_config = layers, .shared = plan->share_mode };
	int rc = nic_config_resolve(&sources, &config, err);

	rc = rc ?: record_boot_id(&boot_id, err);
	if (rc < 0)
		return rc;

	struct record *record = *ret = record_new(options->state_dir, &host);
	struct record_device *device = record_add_device(record, published, config);

	record->namespace = xstrdup("nicdra");
	record->name = xstrdup("qualify");
	record->alias = xstrdup(record->name);
	record->uid = xstrdup(custody->uid);
	record->iommufd = true;
	record->boot_id = xstrdup(boot_id);
	device->offer = xstrdup(device->name);
	device->cdi_name = xstrdup(device->name);
	device->key = xstrdup(RECORD_NAMELESS_REQUEST "-0");
	device->slot = -1;
	device->share_mode = xstrdup(plan->share_mode);
	return nic_find_lowers(record, err);
}

static int look(struct custody *custody, const char *name, struct error *err)
{
	const struct qualify_options *options = custody->options;
	AUTO(drop_record_watch) struct record_watch *records = NULL;
	struct idle_query query = { options->sysfs_root, name, options->config, .foreign = options->foreign,
				    .labels = options->labels };
	int rc = record_watch_open(options->state_dir, options->cdi_dir, options->driver, false, &records,
				   err);

	if (rc < 0)
		return rc;

	ssize_t count = record_watch_holds(records, &query.holds);
	if (count < 0)
		return error_sys(err, (int)count, "read the records in %s", options->state_dir);
	query.hold_count = count;
	idle_answer_clear(&custody->idle);
	return idle_look(&query, &custody->idle, err);
}

static int check_unused(struct custody *custody, struct error *err)
{
	const struct qualify_options *options = custody->options;
	AUTO(drop_netlink) struct netlink *rdma = NULL;
	int rc = custody->idle.use ? error_set(err, -EBUSY, "%s", custody->idle.use) : 0;

	rc = rc ?: sysfs_device_read(options->sysfs_root, custody->idle.device->id, &custody->sysfs, err);
	if (rc == 0 && custody->sysfs->rdma_count)
		rc = netlink_open(NETLINK_RDMA, &rdma, err);
	if (rc == -EPROTONOSUPPORT)
		rc = 0;
	if (rc == 0 && rdma)
		rc = rdma_is_exclusive(rdma, &custody->rdma_exclusive, err);
	rc = rc ?: hidden_use_check(options->sysfs_root, options->dev_root, custody->sysfs, rdma, err);
	if (rc != -EBUSY)
		return rc;

	AUTO_FREE char *use = xstrdup(err->text);
	return error_set(err, rc, "%s %s; qualify takes only an idle device", custody->idle.device->name,
			 use);
}

/* As a prepare does. */
static int become_owner(struct custody *custody, struct error *err)
{
	const char *state_dir = custody->options->state_dir;
	json_auto_t *config = json_pack("{ss}", "attach", "none");
	msec_t deadline = clock_now() + LOCK_WAIT;
	AUTO(lock_set_clear) struct lock_set locks = { 0 };
	AUTO_FD int vf_count_lock = state_lock_shared(state_dir, LOCK_VF_COUNT, NULL, deadline, err);
	int rc = MIN(vf_count_lock, 0);

	rc = rc ?: custody_record(custody, &(struct step_plan){ .config = config }, &custody->record, err);
	rc = rc ?: owners_lock(custody->record, deadline, &locks, err);
	rc = rc ?: owners_check(custody->record, err);
	rc = rc ?: owners_add(custody->record, err);
	return rc ?: record_save(custody->record, FILE_DURABLE, err);
}

static int lock(struct custody *custody, struct error *err)
{
	const char *state_dir = custody->options->state_dir;
	int rc = claims_init_state(state_dir, custody->options->cdi_dir, custody->options->driver, err);

	custody->uid = xasprintf(TRIAL_PREFIX "%s", custody->idle.device->name);
	custody->trial_lock = rc ?: trial_lock(state_dir, custody->uid, err);
	if (custody->trial_lock < 0)
		return custody->trial_lock;
	/* A daemon may be putting the device back. */
	custody->claim_lock = state_lock(state_dir, LOCK_CLAIM, custody->uid, clock_now() + LOCK_WAIT, err);
	return MIN(custody->claim_lock, 0);
}

int custody_take(struct custody *custody, struct error *err)
{
	const char *state_dir = custody->options->state_dir;

	if (trials_recover(state_dir, &(bool){ false }, err) < 0)
		log_warn("%s", err->text);

	int rc = look(custody, custody->options->device, err);
	if (rc == -ENOENT || rc == -ENOTUNIQ)
		return -ENXIO;
	rc = rc ?: lock(custody, err);
	if (rc < 0)
		return rc;
	/* What was seen of a device that an earlier run still held says nothing. */
	if (custody->idle.use || record_exists(state_dir, custody->uid)) {
		AUTO_FREE char *name = xstrdup(custody->idle.device->name);

		if (trial_release(state_dir, custody->uid, err) < 0)
			return -ENOTRECOVERABLE;
		rc = look(custody, name, err);
	}
	rc = rc ?: check_unused(custody, err);
	return rc ?: become_owner(custody, err);
}

int custody_end(const struct custody *custody, struct error *err)
{
	return release_record(custody->record, FILE_DURABLE, err);
}

void custody_clear(struct custody *custody)
{
	record_free(custody->record);
	drop_fd(&custody->claim_lock);
	drop_fd(&custody->trial_lock);
	free(custody->uid);
	sysfs_device_free(custody->sysfs);
	idle_answer_clear(&custody->idle);
}
