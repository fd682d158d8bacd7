#include "nic/claimed_nic.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "netlink/link_use.h"

struct claimed_nic nic_of(const struct record *record, const struct record_device *device,
			  const struct netns *host)
{
	AUTO_FREE char *identity = xasprintf("%s/%s", record->uid, device->key);
	struct claimed_nic nic = { .record = record,
				   .device = device,
				   .settings = &device->settings,
				   .original = &device->original,
				   .mode = nic_mode_of(device),
				   .host = host };

	attach_state_clear(&nic.state);
	snprintf(nic.tag, sizeof(nic.tag), "nic%012" PRIx64, text_hash(identity) & 0xffffffffffff);
	return nic;
}

void nic_close(struct claimed_nic *nic)
{
	attach_state_clear(&nic->state);
}

int nic_load_state(struct claimed_nic *nic, struct error *err)
{
	return attach_state_load(nic->record, nic->device, &nic->state, err);
}

int nic_save_state(struct claimed_nic *nic, struct error *err)
{
	return attach_state_save(nic->record, nic->device, &nic->state, err);
}

int nic_pin(const struct claimed_nic *nic, const struct netns *pod, struct error *err)
{
	AUTO_FREE char *path = record_run_path(nic->record, nic->device, RUN_PIN);

	return netns_pin(pod, path, err);
}

int nic_unpin(const struct claimed_nic *nic, struct error *err)
{
	AUTO_FREE char *path = record_run_path(nic->record, nic->device, RUN_PIN);

	return netns_unpin(path, err);
}

bool nic_may_be_pinned(const struct claimed_nic *nic)
{
	AUTO_FREE char *path = record_run_path(nic->record, nic->device, RUN_PIN);

	return file_exists(path) || errno != ENOENT;
}

int nic_open_pin(const struct claimed_nic *nic, struct netns **ret, struct error *err)
{
	AUTO_FREE char *path = record_run_path(nic->record, nic->device, RUN_PIN);
	int rc = netns_open(path, ret, err);

	if (rc == -ENOENT)
		*ret = NULL;
	return rc == -ENOENT ? 0 : rc;
}

int nic_read_device(const struct claimed_nic *nic, struct sysfs_device **ret, struct error *err)
{
	return sysfs_device_read_brief(nic->record->host.sysfs_root, nic->device->id, ret, err);
}

int nic_check_unused(const struct claimed_nic *nic, const struct sysfs_device *device, struct error *err)
{
	for (size_t i = 0; nic->mode->owns && !nic->device->take_from_host && i < device->netdev_count; i++) {
		const char *name = device->netdevs[i].name;
		struct link_use use;
		int rc = link_use_get(nic->host->route, name, &use, err);

		if (rc < 0 && rc != -ENODEV)
			return rc;
		if (rc == 0 && use.used)
			return error_set(err, -EBUSY,
					 "the host is using it: %s %s; free the link, or set takeFromHost on "
					 "its group",
					 name, use.reason);
	}
	return 0;
}

const char *nic_given_mac(const struct claimed_nic *nic)
{
	return nic->settings->vf.mac ?: nic->original->given_mac;
}

const char *nic_prepared_mac(const struct claimed_nic *nic)
{
	return nic_given_mac(nic) ?: nic->original->link.mac;
}

const char *nic_mac_in_pod(const struct claimed_nic *nic)
{
	return nic->settings->interface.mac ?: nic->mode->owns ? nic_prepared_mac(nic) : NULL;
}

unsigned nic_changed_by_prepare(const struct claimed_nic *nic)
{
	const struct nic_original *original = nic->original;
	unsigned parts = nic->settings->undo | (original->traffic_classes ? UNDO_CLASS : 0);

	if (nic->mode->link == LINK_FROM_CNI && nic->settings->interface.mtu > 0 && original->link.name)
		parts |= UNDO_LINK;
	if (original->given_mac)
		parts |= UNDO_VF | (text_equal(original->given_mac, original->link.mac) ? 0 : UNDO_LINK);
	return original->lacked_guid ? parts | UNDO_VF | UNDO_DRIVER | UNDO_LINK : parts;
}
