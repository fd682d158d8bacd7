#include "nic/vf.h"

#include <net/if_arp.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/link.h"
#include "netlink/vf_settings.h"
#include "nic/find_link.h"
#include "sysfs/guids.h"

/* How long EINVAL may stand for a reset that the PF's list did not show. */
#define INVALID_WAIT 1000

struct vf {
	int pf_index;
	const char *pf_driver;
	bool infiniband, switchdev;
	unsigned number;
	json_t *now;
};

static void vf_clear(struct vf *vf)
{
	json_decref(vf->now);
}

static int read_now(const struct claimed_nic *nic, struct vf *vf, struct error *err)
{
	bool has_list;

	json_decref(TAKE(vf->now));

	int rc = vf_read_listed(nic->host->route, vf->pf_index, vf->number, &vf->now, &has_list, err);
	if (rc == -ENODATA && has_list && vf_resets_at_changes(vf->pf_driver))
		return error_set(err, -EINPROGRESS, "the PF does not list it, as during a reset");
	/* IPoIB gives a part of the PF's own address. */
	if (rc == 0 && vf->infiniband)
		json_object_del(vf->now, "mac");
	return rc;
}

/* -ENODEV: there is no PF to ask. -ENODATA: it does not know the VF. -EINPROGRESS: it will. */
static int vf_open(const struct claimed_nic *nic, const struct sysfs_device *device, struct vf *vf,
		   struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *pf = NULL;
	struct link link = { 0 };

	if (device->type != SYSFS_VF)
		return error_set(err, -ENODEV, "the device is not a VF");
	if (!device->pf_id || device->index < 0)
		return error_set(err, -ENODEV, "the VF's PF is not on this node, as in a virtual machine");

	int rc = sysfs_device_read_links(nic->record->host.sysfs_root, device->pf_id, &pf, err);
	if (rc < 0)
		return rc == -ENOENT ? -ENODEV : rc;
	if (pf->netdev_count == 0)
		return error_set(err, -ENODEV, "the VF's PF has no link on the host");
	rc = link_get_named(nic->host->route, pf->netdevs[0].name, &link, err);
	*vf = (struct vf){ .pf_index = link.index,
			   .pf_driver = pf->driver,
			   .infiniband = link.type == ARPHRD_INFINIBAND,
			   .switchdev = pf->switchdev,
			   .number = device->index };
	rc = rc ?: read_now(nic, vf, err);
	return rc < 0 ? error_wrap(err, rc, "read VF %d of PF %s", device->index, pf->netdevs[0].name) : 0;
}

static int vf_open_claimed(const struct claimed_nic *nic, struct vf *vf, struct error *err)
{
	AUTO(drop_sysfs_device) struct sysfs_device *device = NULL;
	int rc = nic_read_device(nic, &device, err);

	return rc < 0 ? rc : vf_open(nic, device, vf, err);
}

int nic_vf_read(const struct claimed_nic *nic, json_t **ret, struct error *err)
{
	AUTO(vf_clear) struct vf vf = { 0 };
	int rc = vf_open_claimed(nic, &vf, err);

	if (rc == 0)
		*ret = TAKE(vf.now);
	return rc;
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

static bool is_mac(const struct vf_setting *setting)
{
	return text_equal(setting->keys[0], "mac");
}

void nic_vf_choose_mac(const struct claimed_nic *nic, struct nic_original *original)
{
	const char *mac = json_text_at(original->vf, "mac") ?: MAC_ZERO;

	if (!nic_given_mac(nic))
		original->given_mac = xstrdup(text_equal(mac, MAC_ZERO) ? original->link.mac : mac);
}

/* mlx5's spoof check admits only the MAC that the PF was given, even if that is none. A PF that has the check
 * on from the start learns the VF's MAC instead, and giving it one would stop the pod from changing that. */
static int inspect_spoof_check(const struct claimed_nic *nic, const struct vf *vf,
			       struct nic_original *original, struct error *err)
{
	const json_t *asked = json_at(nic_settings_for_pf(nic->settings), "spoofCheck");
	const char *mac = json_text_at(original->vf, "mac");
	bool was_on = json_true_at(original->vf, "spoofCheck"), none = text_equal(mac, MAC_ZERO);
	bool strict = text_equal(vf->pf_driver, "mlx5_core");

	if (!(asked ? json_is_true(asked) : was_on) || !mac || nic->settings->vf.mac ||
	    text_equal(mac, original->link.mac) || !(strict || (none && !was_on)))
		return 0;
	if (!original->link.mac && strict && none && !was_on && nic->mode->link != LINK_FROM_CNI)
		return error_set(
			err, -EINVAL,
			"vf.spoofCheck would drop all that it sends, since it has no MAC; set vf.mac");

	int rc = !none && nic->device->take_from_host ? nic_link_is_used(nic, err) : 0;
	if (rc == 0 && original->link.mac)
		nic_vf_choose_mac(nic, original);
	return rc < 0 ? rc : 0;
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
	if (rc == 0)
		return inspect_spoof_check(nic, &vf, original, err);
	if (asked)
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

static bool may_be_reset(struct nic_work *work, const struct vf *vf, int rc)
{
	return rc == -EINVAL && vf_resets_at_changes(vf->pf_driver) && nic_work_may_wait(work, INVALID_WAIT);
}

/* Sends each setting that has values in the array, once in a step, since each may reset the VF again. NICs
 * disagree on which must come first, so what is refused is tried again after the rest. */
static int send_all(struct nic_work *work, struct vf *vf, const json_t *values, size_t *ret_refused,
		    struct error *err)
{
	for (int round = 0;; round++) {
		int refusal = 0;

		for (size_t i = 0; i < vf_setting_count; i++) {
			const json_t *value = json_array_get(values, i);

			if (!json_is_object(value) || work->sent & 1U << i)
				continue;

			int rc = vf_write(work->nic->host->route, vf->pf_index, vf->number, &vf_settings[i],
					  value, err);
			if (rc == 0) {
				work->sent |= 1U << i;
				work->since = 0;
				work->mac_sent |=
					work->mac && text_equal(json_text_at(value, "mac"), work->mac);
				work->link.index = 0;
				continue;
			}
			*ret_refused = i;
			if (rc == -EAGAIN || rc == -EBUSY || (round > 0 && may_be_reset(work, vf, rc)))
				return error_wrap(err, -EINPROGRESS, "the VF has not come out of its reset");
			if (round > 0 && vf->switchdev)
				return error_wrap(err, rc, "its PF is in switchdev mode");
			if (round > 0)
				return rc;
			refusal = rc;
		}
		if (!refusal)
			return 0;
	}
}

static json_t *config_for_pf(const struct claimed_nic *nic)
{
	json_t *config = json_copy((json_t *)nic_settings_for_pf(nic->settings)) ?: json_object();

	json_set_text(config, "mac", nic_given_mac(nic));
	return config;
}

static int apply(struct nic_work *work, bool mending, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	AUTO(vf_clear) struct vf vf = { 0 };
	json_auto_t *values = json_array(), *config = config_for_pf(nic);
	size_t refused = 0;

	if (json_object_size(config) == 0)
		return 0;

	int rc = vf_open_claimed(nic, &vf, err);
	if (rc < 0)
		return rc;

	/* Mending spoof check alone would cut off a VF whose PF has lost its MAC too. */
	bool needs_mac = json_true_at(config, "spoofCheck") && !json_true_at(vf.now, "spoofCheck") &&
			 text_equal(json_text_at(vf.now, "mac"), MAC_ZERO);
	for (size_t i = 0; i < vf_setting_count; i++) {
		const struct vf_setting *setting = &vf_settings[i];
		json_auto_t *wanted = nic_vf_wanted(setting, config, vf.now), *now = part_of(setting, vf.now);
		bool is_address = is_guid(setting) || (is_mac(setting) && !needs_mac);
		bool due = wanted && !(mending && (is_address || json_object_size(now) == 0));

		/* Many NICs reset the VF at each setting, also one that changes nothing. */
		json_array_append(values, due && !json_equal(wanted, now) ? wanted : json_null());
	}
	rc = send_all(work, &vf, values, &refused, err);
	if (rc == 0)
		return 0;

	json_auto_t *asked = part_of(&vf_settings[refused], config);
	AUTO_FREE char *words = words_for(json_object_size(asked) ? asked : json_array_get(values, refused));
	return error_wrap(err, rc, "the NIC refuses %s", words);
}

int nic_vf_apply(struct nic_work *work, struct error *err)
{
	return apply(work, false, err);
}

int nic_vf_mend(struct nic_work *work, struct error *err)
{
	return apply(work, true, err);
}

/* mlx5 reports only a GUID that was set through the PF, and otherwise zeros, which do not clear one. Some
 * drivers take a GUID and report none. Ethernet VFs have none at all. */
static void complete_guid(const struct claimed_nic *nic, const char *key, json_t *old, const json_t *now)
{
	const struct nic_original *original = nic->original;
	const char *own = text_equal(key, "guid") ? original->port_guid : original->node_guid;
	const char *address = original->link.mac;

	if (nic->device->facts.link_type != SYSFS_LINK_INFINIBAND ||
	    !text_equal(json_text_at(old, key) ?: GUID_ZERO, GUID_ZERO) ||
	    (!nic->settings->vf.guid && text_equal(json_text_at(now, key) ?: GUID_ZERO, GUID_ZERO)))
		return;
	/* An earlier release's record has only the IPoIB address, which ends in the port's GUID. */
	if (!original->port_guid && address && strlen(address) > strlen(GUID_ZERO))
		own = address + strlen(address) - strlen(GUID_ZERO);
	json_set_text(old, key, own && !guid_is_unset(own) ? own : GUID_CLEARED);
}

enum scope { ALL_SETTINGS, ONLY_MAC, ALL_BUT_MAC, UNPIN_MAC };

static int restore(struct nic_work *work, enum scope scope, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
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
		/* An earlier release's record has a MAC for InfiniBand too. */
		bool due = is_mac(setting) ? scope != ALL_BUT_MAC && !vf.infiniband
					   : scope == ALL_SETTINGS || scope == ALL_BUT_MAC;

		if (is_guid(setting))
			complete_guid(nic, setting->keys[0], old, now);
		due &= json_object_size(old) && !json_equal(old, now);
		if (due && scope == UNPIN_MAC)
			json_set_text(old, "mac", MAC_ZERO);
		json_array_append(values, due ? old : json_null());
	}
	rc = send_all(work, &vf, values, &refused, err);
	/* Where zero does not lift the ban, the old MAC must go back all the same. */
	if (rc == 0 || (scope == UNPIN_MAC && (rc == -EINVAL || rc == -EOPNOTSUPP)))
		return 0;

	AUTO_FREE char *words = words_for(json_array_get(values, refused));
	return error_wrap(err, rc, "restore %s", words);
}

int nic_vf_restore(struct nic_work *work, struct error *err)
{
	return restore(work, ALL_SETTINGS, err);
}

int nic_vf_restore_mac(struct nic_work *work, struct error *err)
{
	return restore(work, ONLY_MAC, err);
}

int nic_vf_unpin_mac(struct nic_work *work, struct error *err)
{
	return work->nic->original->chose_mac ? restore(work, UNPIN_MAC, err) : 0;
}

int nic_vf_restore_for_driver(struct nic_work *work, struct error *err)
{
	const struct nic_original *original = work->nic->original;
	bool may_be_own = !nic_given_mac(work->nic) && original->link.mac &&
			  text_equal(json_text_at(original->vf, "mac"), original->link.mac);

	return restore(work, original->chose_mac || may_be_own ? ALL_BUT_MAC : ALL_SETTINGS, err);
}
