#include "nic/upper_inspect.h"

#include "base/json.h"
#include "base/text.h"
#include "nic/pod_bond.h"
#include "settings/layers.h"

/* What the VF will have on its PF: the claim's value, or else the one that it has now. */
static const json_t *vf_setting(const struct claimed_nic *nic, const char *key)
{
	return json_at(nic_settings_for_pf(nic->settings), key) ?: json_at(nic->original->vf, key);
}

static int check_mode(const struct claimed_nic *nic, struct error *err)
{
	const char *mode = json_text_at(nic->settings->interface.bond, "mode");
	enum bond_macs macs = layers_bond_macs(nic->settings);
	bool one_mac = pod_bond_has_one_mac(nic->record, nic->device);

	if (macs == MACS_TRADED && one_mac)
		return error_set(err, -EINVAL, "interface.bond.mode %s needs another vf.mac on each port",
				 mode);
	if (macs == MACS_KEPT || one_mac || !json_is_true(vf_setting(nic, "spoofCheck")))
		return 0;
	return error_set(err, -EINVAL,
			 "interface.bond.mode %s makes a VF send from another's MAC, which its spoof check "
			 "drops; use active-backup, %sor set vf.spoofCheck: false and vf.trust: true",
			 mode, macs == MACS_TRADED ? "" : "give all the ports one vf.mac, ");
}

/* The VLANs of a bond's ports are with the first. */
static bool carries_vlans(const struct claimed_nic *nic)
{
	return (pod_bond_next_port(nic->record, nic->device, NULL) ?: nic->device)->settings.interface.vlans;
}

static int check_vlans(const struct claimed_nic *nic, struct error *err)
{
	json_int_t port_vlan = json_integer_value(vf_setting(nic, "vlan"));
	/* A VLAN that a claim sets without a protocol does not keep the last one's. */
	const char *protocol = nic->settings->vf.vlan >= 0 ? nic->settings->vf.vlan_proto
							   : json_text_at(nic->original->vf, "vlanProto");

	if (nic->device->facts.link_type == SYSFS_LINK_INFINIBAND)
		return error_set(err, -EINVAL, "InfiniBand has no VLANs; use interface.pkey for a partition");
	if (text_equal(nic->device->share_mode, "ipvlan"))
		return error_set(err, -EINVAL,
				 "the kernel puts no VLAN on an ipvlan; use share.mode: macvlan");
	if (port_vlan && !text_equal(protocol, "802.1ad"))
		return error_set(
			err, -EINVAL,
			"its PF puts all the VF's packets in VLAN %lld, and NICs then drop those with a "
			"tag of their own; set vf.vlan: 0, or vf.vlanProto: 802.1ad for two tags",
			port_vlan);
	return 0;
}

int upper_inspect(const struct claimed_nic *nic, struct error *err)
{
	int rc = carries_vlans(nic) ? check_vlans(nic, err) : 0;

	if (rc < 0)
		return error_wrap(err, rc, "interface.vlans");
	return nic->settings->interface.bond ? check_mode(nic, err) : 0;
}
