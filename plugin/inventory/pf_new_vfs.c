#include "plugin/inventory/pf_new_vfs.h"

#include <endian.h>
#include <net/if_arp.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "netlink/link.h"
#include "netlink/link_use.h"
#include "netlink/vf_settings.h"
#include "sysfs/driver.h"
#include "sysfs/guids.h"
#include "sysfs/reader.h"
#include "sysfs/scan.h"

#define DRIVER_WAIT 10000
#define POLL_MS 50
#define UNLISTED_ROUNDS 20

/* Besides a negative errno, a turn at a VF ends in one of these. */
enum outcome { VF_DONE, VF_WAITS, VF_LEFT };

struct new_vf {
	char *id;
	int number;
	struct address_text address;
	bool sent, probed, restarted, had_rdma;
	int outcome;
};

struct job {
	const char *root;
	const struct sysfs_device *pf;
	struct netlink *route;
	struct link link; /* the PF's */
	struct new_vf *vfs;
	size_t count;
	bool unsupported;
	bool last;         /* The time is up after this round. */
	bool listed;       /* The PF has reported one of them. */
	unsigned unlisted; /* in how many rounds it has left one out */
};

static void job_clear(struct job *job)
{
	for (size_t i = 0; i < job->count; i++)
		free(job->vfs[i].id);
	free(job->vfs);
	netlink_close(job->route);
}

/* Users' switches and subnet managers come to know these addresses, so the way to them must never change. */
static uint64_t first_address(const char *node, const char *pf)
{
	AUTO_FREE char *text = xasprintf("%s/%s", node, pf);
	uint64_t hash = text_hash(text);

	/* Texts that differ only at their end must not give neighbouring numbers. */
	for (int i = 0; i < 2; i++)
		hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

static struct address_text text_of(uint64_t value, size_t size)
{
	uint64_t bytes = htobe64(value);

	return hwaddr_text((const uint8_t *)&bytes + sizeof(bytes) - size, size);
}

/* Locally administered, and for a MAC unicast. */
static struct address_text derived(uint64_t value, size_t size)
{
	size_t low = 8 * (size - 1);

	return text_of(((value >> low & 0x3f) << 2 | 2) << low | (value & ((1ULL << low) - 1)), size);
}

static int choose_addresses(const struct new_vfs *vfs, struct job *job, struct error *err)
{
	const struct inventory_options *options = vfs->options;
	bool infiniband = job->link.type == ARPHRD_INFINIBAND, ranged = infiniband && vfs->guids[0];
	AUTO_FREE uint64_t *reserved = xcalloc(vfs->count, sizeof(*reserved));
	struct address_text own = { 0 };
	int rc = ranged ? 0 : pf_permanent_address(job->route, job->link.index, &own, err);

	if (ranged && !options->reserve_guids)
		return error_set(err, -ENOSYS, "pf.guids needs an API server");
	if (ranged)
		rc = options->reserve_guids(options->context, vfs->pf->name, vfs->guids, vfs->count, reserved,
					    err);

	uint64_t first = first_address(options->node_name ?: "", *own.text ? own.text : vfs->pf->id);
	for (struct new_vf *vf = job->vfs; vf < job->vfs + job->count; vf++)
		vf->address = ranged ? text_of(reserved[vf->number], 8)
				     : derived(first + vf->number, infiniband ? 8 : 6);
	return rc;
}

static int send_one(const struct job *job, const struct new_vf *vf, const char *key, const char *value,
		    struct error *err)
{
	const struct vf_setting *setting = vf_settings;
	json_auto_t *values = json_pack("{s:s}", key, value);

	while (!text_equal(setting->keys[0], key))
		setting++;

	int rc = vf_write(job->route, job->link.index, vf->number, setting, values, err);
	return rc < 0 ? error_wrap(err, rc, "set its %s to %s", key, value) : 0;
}

/* A new VF's port may also be held down. */
static int send_guids(const struct job *job, struct new_vf *vf, struct error *err)
{
	int rc = send_one(job, vf, "nodeGuid", vf->address.text, err);

	rc = rc ?: send_one(job, vf, "guid", vf->address.text, err);
	vf->sent = rc == 0;
	rc = rc ?: send_one(job, vf, "linkState", "auto", err);
	return vf->sent && rc == -EOPNOTSUPP ? 0 : rc;
}

/* Returns 1 if the PF reports the VF's new MAC, and 0 if another. */
static int pf_has_mac(struct job *job, const struct new_vf *vf, struct error *err)
{
	json_auto_t *now = NULL;
	bool has_list;
	int rc = vf_read_listed(job->route, job->link.index, vf->number, &now, &has_list, err);

	job->listed |= rc == 0;
	if (rc == -ENODATA && !has_list)
		return -EOPNOTSUPP;
	return rc ?: text_equal(json_text_at(now, "mac"), vf->address.text);
}

/* Through the link where the PF learns of that, since a MAC that an Intel PF is given forbids a pod to set
 * another. link has the index 0 if there is none. */
static int send_mac(struct job *job, struct new_vf *vf, struct link *link, struct error *err)
{
	int rc = pf_has_mac(job, vf, err);

	if (rc == 0 && link->index && !text_equal(link->mac, vf->address.text)) {
		rc = link_set_address(job->route, link->index, vf->address.text, err);
		if (rc == -EAGAIN)
			return rc;
		if (rc == 0)
			text_copy(link->mac, sizeof(link->mac), vf->address.text);
		rc = pf_has_mac(job, vf, err);
	}
	if (rc != 0)
		return rc < 0 ? rc : 0;
	rc = send_one(job, vf, "mac", vf->address.text, err);
	vf->sent = rc == 0;
	return rc;
}

/* Returns 1 or 0, or a negative errno. */
static int driver_is_behind(const struct job *job, const struct new_vf *vf, const struct link *link,
			    struct error *err)
{
	const char *address = vf->address.text;
	struct sysfs_guids guids;
	int rc = sysfs_guids_read(job->root, vf->id, &guids, err);

	if (rc < 0)
		return rc;
	if (job->link.type == ARPHRD_INFINIBAND)
		return !text_equal(guids.node.text, address) || !text_equal(guids.port.text, address);
	return vf->sent || guid_is_unset(guids.node.text) || !text_equal(link->mac, address);
}

/* Waits for what a driver makes late. Returns an outcome, which is VF_DONE if the work can go on. */
static int find_link(const struct job *job, const struct new_vf *vf, const struct sysfs_device *device,
		     struct link *ret, struct error *err)
{
	bool infiniband = job->link.type == ARPHRD_INFINIBAND;
	struct link_use use = { 0 };

	if ((infiniband || vf->had_rdma) && !device->rdma_count)
		return VF_WAITS;
	if (!device->netdev_count)
		return infiniband ? VF_DONE : VF_WAITS;

	int rc = link_get_named(job->route, device->netdevs[0].name, ret, err);
	if (rc == 0 && !vf->restarted)
		rc = link_use_get(job->route, ret->name, &use, err);
	return rc == -ENODEV ? VF_WAITS : rc ?: use.used ? VF_LEFT : VF_DONE;
}

/* udev loads a VF's driver only once there is a VF, and a killed daemon may have left one unbound. Returns 1
 * if a driver is still to be expected. */
static int await_driver(const struct job *job, struct new_vf *vf, struct error *err)
{
	struct sysfs_reader reader = { .err = err };
	AUTO_DIR pf = reader_start(&reader, "%s/%s", job->root, job->pf->id);
	bool comes = reader_number(pf, "sriov_drivers_autoprobe", 10) == 1 && !job->last;
	int rc = reader.rc;

	if (rc == 0 && comes && !vf->probed)
		rc = sysfs_driver_restart(job->root, vf->id, err);
	vf->probed = true;
	return rc ?: comes;
}

static int take_turn(struct job *job, struct new_vf *vf, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	struct link link = { 0 };
	int rc = sysfs_device_read_brief(job->root, vf->id, &device, err);

	if (rc < 0)
		return rc == -ENOENT ? VF_LEFT : rc;

	rc = device->pci_address && !device->driver ? await_driver(job, vf, err) : 0;
	if (rc != 0)
		return rc < 0 ? rc : VF_WAITS;

	bool driven = device->pci_address && device->driver && !sysfs_device_in_userspace(device);
	rc = driven ? find_link(job, vf, device, &link, err) : 0;
	if (rc == 0 && !vf->sent && !vf->restarted)
		rc = job->link.type == ARPHRD_INFINIBAND ? send_guids(job, vf, err)
							 : send_mac(job, vf, &link, err);
	if (rc != 0 || !device->pci_address || vf->restarted || (device->driver && !driven))
		return rc;

	rc = driven ? driver_is_behind(job, vf, &link, err) : 0;
	if (rc <= 0)
		return rc;
	vf->restarted = true;
	vf->had_rdma = device->rdma_count && !device->rdma[0].parent;
	rc = sysfs_driver_restart(job->root, vf->id, err);
	return rc ?: take_turn(job, vf, err);
}

struct new_vf_search {
	struct job *job;
	const json_t *numbers;
	int rc;
	struct error *err;
};

static void collect(const char *id, void *context)
{
	struct new_vf_search *search = context;
	struct job *job = search->job;
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = search->rc ?: sysfs_device_read_brief(job->root, id, &device, search->err);
	const json_t *number;
	size_t i;

	search->rc = rc == -ENOENT ? 0 : rc;
	json_array_foreach(search->numbers, i, number)
		if (device && json_integer_value(number) == device->index)
			*APPEND(job->vfs, job->count) =
				(struct new_vf){ xstrdup(id), device->index, .outcome = VF_WAITS };
}

/* udev may rename it between the two looks. */
static int find_pf_link(struct job *job, struct error *err)
{
	for (int tries = 3;; tries--) {
		AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;
		int rc = sysfs_device_read_links(job->root, job->pf->id, &pf, err);

		if (rc == 0 && !pf->netdev_count)
			return error_set(
				err, -ENODEV,
				"the PF has no link to set them through; on InfiniBand, load ib_ipoib");
		rc = rc ?: link_get_named(job->route, pf->netdevs[0].name, &job->link, err);
		if (rc != -ENODEV || tries == 1)
			return rc;
	}
}

static int open_job(const struct new_vfs *vfs, struct job *job, struct error *err)
{
	struct new_vf_search search = { job, vfs->numbers, .err = err };
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;
	int rc = sysfs_device_read_links(job->root, vfs->pf->id, &pf, err);

	rc = rc ?: sysfs_scan_vfs(job->root, pf, collect, &search, err);
	rc = rc ?: search.rc;
	if (rc < 0 || !job->count)
		return rc;
	rc = netlink_open(NETLINK_ROUTE, &job->route, err);
	rc = rc ?: find_pf_link(job, err);
	return rc ?: choose_addresses(vfs, job, err);
}

/* Gives each VF that waits a turn, and returns whether any still does. */
static bool go_round(struct job *job, bool last, int *result, struct error *err)
{
	bool waiting = false, unlisted = false;

	job->last = last;
	for (struct new_vf *vf = job->vfs; vf < job->vfs + job->count && !job->unsupported; vf++) {
		struct error cause = { "the PF does not list it" };

		if (vf->outcome != VF_WAITS)
			continue;
		vf->outcome = take_turn(job, vf, &cause);

		unlisted |= vf->outcome == -ENODATA;

		bool in_reset = vf->outcome == -ENODATA || vf->outcome == -EAGAIN || vf->outcome == -EBUSY ||
				(vf->outcome == -EINVAL && vf_resets_at_changes(job->pf->driver));
		if (in_reset && !last)
			vf->outcome = VF_WAITS;
		job->unsupported = vf->outcome == -EOPNOTSUPP;
		if (vf->outcome < 0 && !job->unsupported)
			*result = error_set(err, in_reset ? -ETIMEDOUT : vf->outcome, "VF %d: %s", vf->number,
					    cause.text);
		waiting |= vf->outcome == VF_WAITS;
	}
	job->unlisted += unlisted;
	job->unsupported |=
		job->unlisted >= UNLISTED_ROUNDS && !job->listed && !vf_resets_at_changes(job->pf->driver);
	return waiting && !last && !job->unsupported;
}

int new_vfs_give_addresses(const struct new_vfs *vfs, json_t *done, struct error *err)
{
	AUTO(job_clear) struct job job = { .root = vfs->options->sysfs_root, .pf = vfs->pf };
	msec_t deadline = 0;
	int rc = open_job(vfs, &job, err);

	if (rc < 0)
		return rc;
	while (go_round(&job, deadline && clock_until(deadline) == 0, &rc, err)) {
		deadline = deadline ?: clock_now() + DRIVER_WAIT;
		clock_sleep(POLL_MS);
	}
	/* As on the host's side of a DPU, where they are another machine's to choose. */
	if (job.unsupported) {
		log_warn("the PF %s cannot give its VFs MACs or GUIDs, so they keep their own",
			 vfs->pf->name);
		return json_array_extend(done, vfs->numbers);
	}
	for (size_t i = 0; i < job.count; i++)
		if (job.vfs[i].outcome == VF_DONE)
			json_array_append_new(done, json_integer(job.vfs[i].number));
	return rc;
}
