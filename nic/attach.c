/* The phases of a pass. Each is done for all the container's devices before the next begins. */
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "nic/apply.h"
#include "nic/attach_lease.h"
#include "nic/attach_verify.h"
#include "nic/find_link.h"
#include "nic/link_retry.h"
#include "nic/pod_announce.h"
#include "nic/pod_link.h"
#include "nic/pod_liveness.h"
#include "nic/restore.h"
#include "nic/traffic_class.h"
#include "settings/layers.h"

int attach_pass_open(const struct nic_container *container, struct attach_pass **ret, struct error *err)
{
	AUTO(drop_attach_pass) struct attach_pass *pass = xcalloc(1, sizeof(*pass));
	AUTO_FREE char *path = container->sandbox ? xasprintf("/proc/self/fd/%d", container->sandbox_fd)
						  : xasprintf("/proc/%d/ns/net", container->pid);

	*pass = (struct attach_pass){ .container = container,
				      .patience = container->patience,
				      .mover = RDMA_MOVER_CLOSED };

	int rc = netns_open(NULL, &pass->host, err);
	rc = rc ?: netns_open(path, &pass->pod, err);
	if (rc < 0)
		return rc;
	pass->identity.host_network = pass->pod->inode == pass->host->inode;
	pass->identity.namespace =
		(long long)(pass->identity.host_network ? namespace_of(container->pid, "ipc")
							: pass->pod->inode);
	pass->identity.since = ticks_since_boot();
	pass->pid_namespace = (long long)namespace_of(0, "pid");
	if (!pass->identity.namespace || !pass->pid_namespace)
		return error_sys(err, -errno, "read the namespaces of the container and the hook");
	*ret = TAKE(pass);
	return 0;
}

void attach_pass_add(struct attach_pass *pass, const struct record *record,
		     const struct record_device *device)
{
	struct attach_item *item = APPEND(pass->items, pass->count);

	*item = (struct attach_item){ .nic = nic_of(record, device, pass->host),
				      .rdma = NIC_RDMA_EMPTY,
				      .gid_index = -1 };
	item->nic.pod = pass->pod;
	item->nic.patience = &pass->patience;
}

static void item_clear(struct attach_item *item)
{
	for (size_t i = 0; i < item->upper_count; i++) {
		ip_config_clear(&item->uppers[i].config);
		nic_settings_clear(&item->uppers[i].settings);
	}
	free(item->uppers);
	ip_config_clear(&item->config);
	nic_settings_clear(&item->port);
	nic_rdma_clear(&item->rdma);
	nic_close(&item->nic);
	attach_lease_free(item->lease);
}

void attach_pass_close(struct attach_pass *pass)
{
	if (!pass)
		return;
	for (size_t i = 0; i < pass->count; i++)
		item_clear(&pass->items[i]);
	attach_verdict_free(pass->verdict);
	rdma_mover_close(&pass->mover);
	netns_close(pass->pod);
	netns_close(pass->host);
	free(pass->items);
	free(pass);
}

/* Phase 1: what prepare and earlier starts have left. */
static int resume(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;

	item->addressed = &item->link;
	if (pass->identity.host_network && nic->mode->link != LINK_NOT_GIVEN)
		return error_set(err, -EINVAL,
				 "a hostNetwork pod has no network namespace of its own to put a link in; "
				 "use attach: none, or drop hostNetwork");

	int rc = nic_load_state(nic, err);
	if (rc == 0 && nic->state.early) {
		rc = attach_pin_early(nic, err);
		rc = rc ?: attach_read_defaults(pass, err);
	}
	if (rc == 0 && nic->state.begun) {
		rc = nic_rdma_find_given(nic, &item->rdma, err);
		rc = rc ?: rdma_mover_open(&pass->mover, &item->rdma, err);
		rc = rc ?: attach_resume_or_detach(pass, item, err);
	}
	return rc;
}

static int check_names(const struct attach_pass *pass, const struct attach_item *item, struct error *err)
{
	struct layer_name own;
	int rc = 0;

	for (size_t i = 0; rc == 0 && (own = layers_name(item->nic.settings, i)).name; i++) {
		for (const struct attach_item *other = pass->items; other < item; other++)
			if (nic_mode_brings_link(other->nic.mode) &&
			    layers_have_name(other->nic.settings, own.name))
				return pod_link_refuse_name(own.name, own.field, err);
		rc = pod_link_check_name(&item->nic, own.name, own.field, err);
	}
	return rc;
}

/* Phase 2: all that can be refused before a device has moved. */
static int check(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct claimed_nic *nic = &item->nic;
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;

	if (item->task != TASK_ATTACH)
		return 0;

	int rc = nic_read_device(nic, &device, err);
	/* A link with no device behind it is not in the host's sysfs while a pod has it. */
	if (rc == -ENOENT && (nic->mode->link == LINK_FROM_CNI || nic->device->admin || item->brought))
		rc = 0;
	rc = rc ?: nic_rdma_find_given_in(nic, device, &item->rdma, err);
	rc = rc ?: rdma_mover_open(&pass->mover, &item->rdma, err);
	if (rc < 0)
		return rc;
	if (nic->mode->link == LINK_FROM_CNI) /* A function on a userspace driver has no link to look for. */
		return nic->original->link.name ? pod_link_verify(nic, &item->link, err) : 0;
	rc = nic_mode_brings_link(nic->mode) ? check_names(pass, item, err) : 0;
	if (rc == 0 && device)
		rc = nic_check_unused(nic, device, err);
	return rc ?: nic_rdma_require(nic, &item->rdma, err);
}

/* The attach state comes before the first change. */
static int begin(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	struct attach_state *state = &nic->state;
	bool pins = !pass->identity.host_network;

	item->touched = true;
	state->pod = pass->identity;
	if (pins) /* The pin keeps the inode from being used again. */
		state->pod.since = 0;
	state->pid_namespace = pass->pid_namespace;
	free(state->early);
	free(state->pod_uid);
	free(state->pod_name);
	state->early = xstrdup(pass->container->sandbox);
	state->defaults = state->early ? pass->defaults : 0;
	state->pod_uid = xstrdup(pass->container->pod_uid);
	state->pod_name = xstrdup(pass->container->pod_name);
	state->index = item->link.index;
	state->rdma_moved =
		pins && !state->early && pass->mover.exclusive && nic->mode->moves_rdma && item->rdma.count;
	if (nic->mode->owns)
		nic_rdma_copy(&item->rdma, false, &state->rdma, &state->rdma_count);

	int rc = nic_save_state(nic, err);
	return rc < 0 || !pins || item->brought ? rc : nic_pin(nic, pass->pod, err);
}

static int bring(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct claimed_nic *nic = &item->nic;
	int rc = begin(pass, item, err);

	rc = rc ?: rdma_leave_host(&pass->mover, nic, &item->rdma, err);
	/* The link of a hardware device may be a while in coming. A software device's number must stay free.
	 */
	if (!item->rdma.count || !item->rdma.devices[item->rdma.count - 1].entry.software)
		rdma_mover_unlock(&pass->mover);
	if (rc == 0 && nic_mode_brings_link(nic->mode) && !item->brought)
		rc = pod_link_bring(nic, &item->link, err);
	return rc ?: rdma_enter_pod(&pass->mover, nic, &item->rdma, item->link.name, err);
}

/* A container may have given the link a name that another of its links is about to get back. */
static int yield_name(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct claimed_nic *nic = &item->nic;

	for (const struct attach_item *other = pass->items; other < pass->items + pass->count; other++) {
		if (other != item && nic_mode_brings_link(nic->mode) &&
		    nic_mode_brings_link(other->nic.mode) &&
		    text_equal(other->nic.settings->interface.name, item->link.name) &&
		    !text_equal(nic->settings->interface.name, item->link.name)) {
			int rc = pod_setup_rename(nic, item->link.index, nic->tag, err);

			return rc ?: link_get(pass->pod->route, item->link.index, &item->link, err);
		}
	}
	return 0;
}

static int bring_again(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	int rc = yield_name(pass, item, err);

	for (size_t i = 0; i < item->rdma.count; i++) /* The port of one that moves may start anew. */
		nic->state.waiting |= nic->state.rdma_moved && item->rdma.devices[i].location == RDMA_ON_HOST;
	rc = rc ?: rdma_mend(&pass->mover, nic, &item->rdma, item->link.name, err);
	/* One that has been made again has the GUID that goes with the link's present MAC. */
	for (size_t i = 0; rc == 0 && i < item->rdma.count; i++)
		if (item->rdma.devices[i].location == RDMA_MISSING && item->link.index && nic->mode->owns)
			nic_rdma_copy(&item->rdma, false, &nic->state.rdma, &nic->state.rdma_count);
	return rc;
}

/* Adds this pod to those that have the device nodes, and drops those that have ended. */
static int join(const struct attach_pass *pass, struct claimed_nic *nic, struct error *err)
{
	struct attach_state *state = &nic->state;
	AUTO_FREE struct attached_pod *old = NULL;
	size_t count = state->other_count;

	for (size_t i = 0; i < count; i++)
		if (state->others[i].namespace == pass->identity.namespace &&
		    pod_lives(nic, &state->others[i]))
			return 0;
	old = TAKE(state->others);
	state->other_count = 0;
	for (size_t i = 0; i < count; i++) {
		if (pod_lives(nic, &old[i])) {
			*APPEND(state->others, state->other_count) = old[i];
		} else {
			free(old[i].uid);
			free(old[i].name);
		}
	}

	struct attached_pod *joined = APPEND(state->others, state->other_count);

	*joined = pass->identity;
	joined->uid = xstrdup(pass->container->pod_uid);
	joined->name = xstrdup(pass->container->pod_name);
	return nic_save_state(nic, err);
}

/* Whether the RDMA devices that were found are no longer all where they were. */
static bool rdma_has_moved(const struct attach_item *item)
{
	for (size_t i = 0; i < item->rdma.count; i++)
		if (item->rdma.devices[i].entry.software)
			return true;
	return item->nic.state.rdma_moved;
}

/* Phase 3: the links and RDMA devices go into the pod. */
static int move(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	int rc = traffic_class_before_move(nic, &item->rdma, err);

	if (rc == 0 && item->task != TASK_JOIN)
		rc = (item->task == TASK_ATTACH ? bring : bring_again)(pass, item, err);
	rdma_mover_unlock(&pass->mover);
	if (rc == 0 && rdma_has_moved(item))
		rc = nic_rdma_find_given(nic, &item->rdma, err);
	rc = rc ?: nic_rdma_require(nic, &item->rdma, err);
	rc = rc ?: traffic_class_apply(nic, &item->rdma, err);
	return rc < 0 || item->task != TASK_JOIN ? rc : join(pass, nic, err);
}

/* From here on, whoever takes the claim's lock finds the device attached, and leaves it alone. */
static int save(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	(void)pass;
	return nic_save_state(&item->nic, err);
}

/* Another container's start, a new sandbox or an unprepare may have come while no lock was held. */
static int reload(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	long long namespace = nic->state.pod.namespace;
	int index = nic->state.index, rc = nic_load_state(nic, err);

	item->lost = rc < 0 || !nic->state.finished || nic->state.pod.namespace != namespace ||
		     nic->state.index != index;
	/* A container may be running on it by now. */
	item->touched &= !item->lost && nic->state.waiting;
	for (size_t i = 0; rc < 0 && i < pass->count; i++) /* Nothing is known of the later ones. */
		pass->items[i].touched = false;
	return rc;
}

static int find_again(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	if (item->lost)
		return error_set(err, -ESTALE, "it was taken from the pod while the container was starting");
	item->gid_index = -1; /* A reset may have given it another. */

	int rc = item->nic.state.index ? nic_find_attached(&item->nic, pass->pod, &item->link, err) : 0;
	return rc < 0 || !item->upper_count ? rc : attach_read_links(pass, item, err);
}

static bool has_gids(const struct attach_item *item)
{
	for (size_t i = 0; i < item->rdma.count; i++)
		if (item->rdma.devices[i].entry.roce)
			return true;
	return false;
}

static int announce(const struct attach_item *item, struct error *err)
{
	bool own = !item->bond && attach_must_announce(item) && item->link.running;
	int rc = own ? pod_announce(&item->setup, has_gids(item), err) : 0;

	for (size_t i = 0; item->nic.state.waiting && i < item->upper_count; i++)
		if (rc == 0 && item->uppers[i].link.running)
			rc = pod_announce(&item->uppers[i].setup, has_gids(item), err);
	return rc;
}

/* Phase 5, after the wait. */
static int finish(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct attach_state *state = &item->nic.state;
	int rc = announce(item, err);

	if (rc < 0 || item->task == TASK_JOIN)
		return rc;
	rc = attach_find_gid(pass, item, err);
	if (rc < 0)
		return rc;
	/* An earlier start's note stays while it is true. Without a wait, there is no new one. */
	if (state->unmet && (state->waiting || !attach_is_down(item)))
		free(TAKE(state->unmet));
	if (!state->unmet && (pass->waited || item->no_carrier))
		state->unmet = attach_unmet(pass, item);
	if (state->unmet)
		log_warn("device %s: %s", item->nic.device->offer, state->unmet);
	state->seen.gid_index = item->gid_index;
	return 0;
}

/* A phase of its own, since the ports of a bond look at each other's state. */
static int stop_waiting(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	if (item->task == TASK_JOIN)
		return 0;
	item->nic.state.waiting = false;
	return save(pass, item, err);
}

const struct record_device *attach_pass_culprit(const struct attach_pass *pass)
{
	return pass->culprit;
}

int attach_blame(struct error *err, int code, const struct record *record, const struct record_device *device)
{
	return error_wrap(err, code, "claim %s/%s, device %s", record->namespace, record->name,
			  device->offer);
}

/* If this fails too, the attach state stays unfinished, and the next start or unprepare goes on from there.
 */
static void undo(struct attach_pass *pass)
{
	struct error err;

	rdma_mover_unlock(&pass->mover);
	pass->patience = (struct patience){ 0 }; /* Its running out may be what failed. */
	for (size_t i = pass->count; i-- > 0;)
		if (pass->items[i].touched && nic_detach(&pass->items[i].nic, &err) < 0)
			log_debug("undo the failed attach: %s", err.text);
}

static int fail(struct attach_pass *pass, const struct attach_item *item, int rc, struct error *err)
{
	pass->culprit = item->nic.device;
	undo(pass);
	return attach_blame(err, rc, item->nic.record, item->nic.device);
}

static int for_all(struct attach_pass *pass, __typeof__(check) phase, struct error *err)
{
	for (size_t i = 0; i < pass->count; i++) {
		int rc = phase(pass, &pass->items[i], err);

		if (rc < 0)
			return fail(pass, &pass->items[i], rc, err);
	}
	return 0;
}

/* Every device has its try before each pause, so that resets which the phase itself causes overlap too. */
static int for_all_patiently(struct attach_pass *pass, __typeof__(check) phase, struct error *err)
{
	const struct attach_item *busy;

	do {
		busy = NULL;
		for (size_t i = 0; i < pass->count; i++) {
			struct error cause;
			int rc = phase(pass, &pass->items[i], &cause);

			if (rc == 0 || (rc == -EAGAIN && busy))
				continue;
			*err = cause;
			if (rc != -EAGAIN)
				return fail(pass, &pass->items[i], rc, err);
			busy = &pass->items[i];
		}
	} while (busy && link_retry(-EAGAIN, &pass->patience, err));
	return busy ? fail(pass, busy, -EAGAIN, err) : 0;
}

static int apply_again(struct attach_pass *pass, struct error *err)
{
	AUTO_FREE struct nic_work *works = xcalloc(pass->count + 1, sizeof(*works));

	for (size_t i = 0; i < pass->count; i++)
		works[i].nic = &pass->items[i].nic;

	const struct nic_work *failed = nic_apply_again(works, pass->count);
	if (!failed)
		return 0;
	*err = failed->err;
	return fail(pass, &pass->items[failed - works], failed->rc, err);
}

static int move_early(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	int rc = nic_load_state(nic, err);

	if (rc < 0 || nic->state.begun || pass->identity.host_network)
		return rc;
	rc = check(pass, item, err);
	rc = rc ?: attach_can_move_alone(pass, item, err);
	if (rc <= 0)
		return rc;
	rc = attach_read_defaults(pass, err);
	rc = rc ?: begin(pass, item, err);
	rc = rc ?: pod_link_bring(nic, &item->link, err);
	if (rc < 0)
		return rc;
	log_debug("device %s has been moved early", nic->device->offer);
	attach_note_link(item);
	return nic_save_state(nic, err);
}

int attach_pass_move_early(struct attach_pass *pass, struct error *err)
{
	return for_all(pass, move_early, err);
}

int attach_pass_run(struct attach_pass *pass, bool *ret_must_wait, struct error *err)
{
	int rc = for_all(pass, resume, err);

	rc = rc ?: apply_again(pass, err);
	rc = rc ?: for_all(pass, check, err);
	rc = rc ?: for_all(pass, attach_check_uppers, err);
	rc = rc ?: for_all(pass, move, err);
	rc = rc ?: for_all(pass, attach_lease_plan, err);
	rc = rc ?: for_all(pass, attach_plan_link, err);
	rc = rc ?: for_all(pass, attach_make_bond, err);
	rc = rc ?: for_all_patiently(pass, attach_raise_link, err);
	rc = rc ?: for_all(pass, attach_raise_uppers, err);
	rc = rc ?: for_all(pass, attach_configure, err);
	*ret_must_wait = rc == 0 && attach_pass_must_wait(pass);
	return *ret_must_wait ? for_all(pass, save, err) : rc;
}

int attach_pass_finish(struct attach_pass *pass, struct error *err)
{
	int rc = pass->waited ? for_all(pass, reload, err) : 0;

	if (rc == 0 && pass->waited)
		rc = for_all(pass, find_again, err);
	rc = rc ?: for_all(pass, attach_lease_keep, err);
	rc = rc ?: for_all(pass, attach_verify_require, err);
	rc = rc ?: for_all(pass, attach_verify_release, err);
	rc = rc ?: for_all(pass, attach_lease_use, err);
	if (rc == 0 && attach_pass_must_wait_again(pass)) {
		rc = for_all(pass, save, err);
		return rc ?: ATTACH_WAIT_AGAIN;
	}
	rc = rc ?: for_all(pass, finish, err);
	return rc ?: for_all(pass, stop_waiting, err);
}
