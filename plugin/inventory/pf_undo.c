#include "plugin/inventory/pf_undo.h"

#include "base/json.h"
#include "base/text.h"
#include "netlink/link.h"
#include "plugin/inventory/compose.h"
#include "plugin/inventory/pf_originals.h"
#include "plugin/inventory/pf_setup.h"

/* With no node config, so that what counts is who is using a device now. */
static int scan(struct host *host, struct error *err)
{
	int rc = host_open(host, err);

	rc = rc ?: node_config_load(NULL, &host->config, err);
	rc = rc ?: host_mark_all(host, err);
	if (rc < 0)
		return rc;
	while (host_has_marks(host))
		host_read(host);
	compose_devices(host);
	if (host->shortage || host->lower_links_failed)
		return error_set(err, -EIO, "cannot read all the devices in %s", host->root);
	return 0;
}

static bool has_new_mtu(const struct host *host, const struct sysfs_device *pf, const json_t *entry)
{
	for (size_t i = 0; i < pf->netdev_count; i++) {
		if (pf_original_due(entry, PF_MTU, i, host_link(host, &pf->netdevs[i]).mtu) >= 0)
			return true;
	}
	return false;
}

static int undo_link(const struct host *host, const struct host_device *pf, const json_t *entry, size_t i,
		     const char *use, FILE *out, struct error *err)
{
	struct link link = host_link(host, &pf->sysfs->netdevs[i]);
	int mtu = pf_original_due(entry, PF_MTU, i, link.mtu);
	bool down = pf_original_due(entry, PF_UP, i, link.up) == 0;
	int rc = mtu < 0 ? 0 : link_set_mtu(host->route, link.index, mtu, err);

	if (rc < 0)
		return error_wrap(err, rc, "set the MTU of %s to %d", link.name, mtu);
	if (mtu >= 0)
		fprintf(out, "%s has the MTU %d again\n", link.name, mtu);
	if (down && use)
		fprintf(out, "%s stays up, since %s\n", link.name, use);
	if (!down || use)
		return 0;
	rc = link_set_up(host->route, link.index, false, err);
	if (rc < 0)
		return error_wrap(err, rc, "take %s down", link.name);
	fprintf(out, "%s is down again\n", link.name);
	return 0;
}

static int undo(const struct host *host, const char *id, const json_t *entry, FILE *out, struct error *err)
{
	const struct host_device *pf = host_find(host, id);

	if (!pf || !pf->sysfs)
		return host_failed_to_read(host, id) ? error_set(err, -EIO, "it cannot be read") : 0;

	int count = pf_original_due(entry, PF_VF_COUNT, 0, pf->sysfs->vf_count), rc = 0;
	AUTO_FREE char *obstacle = pf_setup_obstacle(host, pf, json_true_at(entry, "takeFromHost"));
	/* No group's takeFromHost allowed cutting the host off. */
	AUTO_FREE char *use = pf_setup_obstacle(host, pf, false);

	if (obstacle && (count >= 0 || has_new_mtu(host, pf->sysfs, entry)))
		return error_set(err, -EBUSY, "%s", obstacle);
	if (count >= 0)
		rc = sysfs_device_set_vf_count(host->root, pf->sysfs, count, err);
	if (rc == 0 && count >= 0)
		fprintf(out, "%s has %d VFs again\n", pf->sysfs->name, count);
	for (size_t i = 0; i < pf->sysfs->netdev_count; i++)
		rc = rc ?: undo_link(host, pf, entry, i, use, out, err);
	return rc;
}

int pf_undo_all(const char *sysfs_root, const char *state_dir, json_t *foreign, FILE *out, struct error *err)
{
	AUTO(host_close) struct host host = { .root = sysfs_root, .foreign = json_incref(foreign) };
	AUTO_FREE char *failures = NULL;
	json_auto_t *pfs = NULL;
	const char *id;
	const json_t *entry;
	int rc = pf_originals_load(state_dir, &pfs, err);

	if (rc == 0 && json_object_size(pfs))
		rc = scan(&host, err);
	if (rc < 0)
		return rc;
	json_object_foreach(pfs, id, entry) {
		AUTO_FREE char *name = sysfs_device_name(id);

		if (undo(&host, id, entry, out, err) < 0)
			text_append(&failures, "; ", "cannot put back the PF %s: %s", name, err->text);
	}
	return failures ? error_set(err, -EBUSY, "%s", failures) : 0;
}
