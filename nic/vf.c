#include "nic/vf.h"

#include "base/json.h"
#include "base/text.h"
#include "netlink/link.h"
#include "netlink/vf_settings.h"

/* Tells the NIC to choose a GUID itself. */
#define ZERO_GUID "00:00:00:00:00:00:00:00"
#define NO_GUID "ff:ff:ff:ff:ff:ff:ff:ff"

struct vf {
	int pf_index;
	unsigned number;
	json_t *now;
};

static void vf_clear(struct vf *vf)
{
	json_decref(vf->now);
}

/* -ENODEV: there is no PF to ask. -ENODATA: it does not know the VF. */
static int vf_open(const struct claimed_nic *nic, const struct sysfs_device *device, struct vf *vf,
		   struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;
	struct link link;

	if (device->type != SYSFS_VF)
		return error_set(err, -ENODEV, "the device is not a VF");
	if (!device->pf_id || device->index < 0)
		return error_set(err, -ENODEV, "the VF's PF is not on this node, as in a virtual machine");

	int rc = sysfs_device_read_brief(nic->record->host.sysfs_root, device->pf_id, &pf, err);
	if (rc < 0)
		return rc == -ENOENT ? -ENODEV : rc;
	if (pf->netdev_count == 0)
		return error_set(err, -ENODEV, "the VF's PF has no link on the host");
	rc = link_get_named(nic->host->route, pf->netdevs[0].name, &link, err);
	rc = rc ?: vf_read(nic->host->route, link.index, device->index, &vf->now, err);
	if (rc < 0)
		return error_wrap(err, rc, "read VF %d of PF %s", device->index, pf->netdevs[0].name);
	vf->pf_index = link.index;
	vf->number = device->index;
	return 0;
}

static int vf_open_claimed(const struct claimed_nic *nic, struct vf *vf, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = nic_read_device(nic, &device, err);

	return rc < 0 ? rc : vf_open(nic, device, vf, err);
}

/* "vf.vlan 100, vf.qos 3" */
static char *words_for(const json_t *values)
{
	char *words = NULL;
	const char *key;
	const json_t *value;

	json_object_foreach((json_t *)values, key, value) {
		AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);

		text_append(&words, ", ", "vf.%s %s", text_equal(key, "nodeGuid") ? "guid" : key,
			    json_string_value(value) ?: text);
	}
	return words;
}

static json_t *part_of(const struct vf_setting *setting, const json_t *values)
{
	json_t *part = json_object();

	for (const char *const *key = setting->keys; *key; key++)
		json_object_set(part, *key, json_object_get(values, *key));
	return part;
}

static bool is_guid(const struct vf_setting *setting)
{
	return text_equal(setting->keys[0], "guid") || text_equal(setting->keys[0], "nodeGuid");
}

int nic_vf_inspect(const struct claimed_nic *nic, const struct sysfs_device *device,
		   struct nic_original *original, struct error *err)
{
	AUTO(vf_clear) struct vf vf = { 0 };
	AUTO_FREE char *asked = words_for(nic_settings_for_pf(nic->settings));
	int rc = vf_open(nic, device, &vf, err);

	/* The NIC would say so too, but undoing a GUID means rebinding the driver. */
	if (nic->settings->vf.guid && device->netdev_count &&
	    device->netdevs[0].link_type == SYSFS_LINK_ETHERNET)
		return error_set(err, -EOPNOTSUPP, "vf.guid is for InfiniBand, and this VF is Ethernet");
	original->vf = TAKE(vf.now);
	if (rc < 0 && asked)
		return error_wrap(err, rc, "cannot set %s", asked);
	return rc == -ENODEV || rc == -ENODATA || rc == -EMSGSIZE || rc == -EOPNOTSUPP ? 0 : rc;
}

json_t *nic_vf_wanted(const struct vf_setting *setting, const json_t *config, const json_t *now)
{
	if (is_guid(setting))
		return json_at(config, "guid") ? json_pack("{s:O}", setting->keys[0], json_at(config, "guid"))
					       : NULL;

	json_auto_t *asked = part_of(setting, config);
	if (json_object_size(asked) == 0)
		return NULL;
	/* One rate leaves the other as it is, but a new VLAN does not take over the old one's priority. */
	if (!json_at(asked, "vlan"))
		json_object_update_missing_new(asked, part_of(setting, now));
	else
		json_object_update_missing_new(asked,
					       json_pack("{s:i, s:s}", "qos", 0, "vlanProto", "802.1q"));
	return TAKE(asked);
}

/* Sends each setting that has values in the array. NICs disagree on which must come first (mlx5 wants no
 * spoof check on a zero MAC, others trust before a MAC), so what is refused is tried again after the rest. */
static int send_all(const struct claimed_nic *nic, const struct vf *vf, json_t *values, size_t *ret_refused,
		    struct error *err)
{
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < vf_setting_count; i++) {
			const json_t *value = json_array_get(values, i);

			if (!json_is_object(value))
				continue;

			int rc = vf_write(nic->host->route, vf->pf_index, vf->number, &vf_settings[i], value,
					  err);
			if (rc == 0) {
				json_array_set_new(values, i, json_null());
			} else if (round > 0) {
				*ret_refused = i;
				return rc;
			}
		}
	}
	return 0;
}

static int apply(const struct claimed_nic *nic, bool mending, struct error *err)
{
	AUTO(vf_clear) struct vf vf = { 0 };
	json_auto_t *values = json_array();
	size_t refused = 0;

	if (!nic_settings_for_pf(nic->settings))
		return 0;

	int rc = vf_open_claimed(nic, &vf, err);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < vf_setting_count; i++) {
		json_auto_t *wanted =
			nic_vf_wanted(&vf_settings[i], nic_settings_for_pf(nic->settings), vf.now);
		json_auto_t *now = part_of(&vf_settings[i], vf.now);
		bool is_address = is_guid(&vf_settings[i]) || text_equal(vf_settings[i].keys[0], "mac");
		bool due = wanted && !(mending && (is_address || json_object_size(now) == 0));

		/* Many NICs reset the VF at each setting, also one that changes nothing. */
		json_array_append(values, due && !json_equal(wanted, now) ? wanted : json_null());
	}
	rc = send_all(nic, &vf, values, &refused, err);
	if (rc == 0)
		return 0;

	json_auto_t *asked = part_of(&vf_settings[refused], nic_settings_for_pf(nic->settings));
	AUTO_FREE char *words = words_for(json_object_size(asked) ? asked : json_array_get(values, refused));
	return error_wrap(err, rc, "the NIC refuses %s", words);
}

int nic_vf_apply(const struct claimed_nic *nic, struct error *err)
{
	return apply(nic, false, err);
}

int nic_vf_mend(const struct claimed_nic *nic, struct error *err)
{
	return apply(nic, true, err);
}

/* only names one setting by its first key, or is NULL for all. */
static int restore(const struct claimed_nic *nic, const char *only, struct error *err)
{
	const json_t *found = nic->original->vf;
	AUTO(vf_clear) struct vf vf = { 0 };
	json_auto_t *values = json_array();
	size_t refused = 0;

	if (!found)
		return 0;

	int rc = vf_open_claimed(nic, &vf, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	for (size_t i = 0; i < vf_setting_count; i++) {
		const struct vf_setting *setting = &vf_settings[i];
		json_auto_t *old = part_of(setting, found), *now = part_of(setting, vf.now);

		/* Some drivers take a GUID but do not report it, and mlx5 reports none as zeros, which is
		 * not how one is cleared. Ethernet VFs have none at all. */
		if (is_guid(setting) && nic->settings->vf.guid &&
		    text_equal(json_text_at(old, setting->keys[0]) ?: ZERO_GUID, ZERO_GUID) &&
		    nic->device->facts.link_type == SYSFS_LINK_INFINIBAND)
			json_set_text(old, setting->keys[0], NO_GUID);

		bool due = json_object_size(old) && (!only || text_equal(setting->keys[0], only));
		json_array_append(values, due && !json_equal(old, now) ? old : json_null());
	}
	rc = send_all(nic, &vf, values, &refused, err);
	if (rc == 0)
		return 0;

	AUTO_FREE char *words = words_for(json_array_get(values, refused));
	return error_wrap(err, rc, "restore %s", words);
}

int nic_vf_restore(const struct claimed_nic *nic, struct error *err)
{
	return restore(nic, NULL, err);
}

int nic_vf_restore_mac(const struct claimed_nic *nic, struct error *err)
{
	return restore(nic, "mac", err);
}
