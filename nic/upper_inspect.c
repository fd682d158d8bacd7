#include "nic/upper_inspect.h"

#include "base/json.h"
#include "base/text.h"
#include "nic/pod_bond.h"
#include "nic/pod_child.h"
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
	const json_t *bond = nic->settings->interface.bond;
	const char *fail_over = json_text_at(bond, "failOverMac");

	if (json_at(bond, "tlbDynamicLb") && !text_ends_with(mode, "lb"))
		return error_set(err, -EINVAL,
				 "interface.bond.tlbDynamicLb needs the mode balance-tlb or balance-alb");
	if (macs == MACS_KEPT && nic->settings->interface.mac)
		return error_set(
			err, -EINVAL,
			"interface.mac has no effect with interface.bond.failOverMac: active, where the "
			"bond has its active port's MAC; keep one of the two");
	if (macs == MACS_TRADED && one_mac)
		return error_set(err, -EINVAL, "interface.bond.mode %s needs another vf.mac on each port",
				 mode);
	/* Some drivers let a VF's spoof check follow its MAC. Whoever has chosen the MACs knows the driver.
	 */
	if (macs == MACS_KEPT || one_mac || fail_over || !json_is_true(vf_setting(nic, "spoofCheck")))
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
	if (text_equal(pod_child_kind(nic), "ipvlan"))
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

static int check_mac(const struct claimed_nic *nic, struct error *err)
{
	const struct nic_settings *settings = nic->settings;

	if (nic->device->facts.link_type == SYSFS_LINK_INFINIBAND)
		return error_set(err, -EINVAL, "an InfiniBand link has no MAC; use vf.guid");
	if (text_equal(pod_child_kind(nic), "ipvlan") ||
	    text_equal(json_text_at(settings->interface.child, "mode"), "passthru"))
		return error_set(err, -EINVAL,
				 "an ipvlan, or a macvlan in the mode passthru, has its parent's MAC");
	if (settings->vf.mac && !settings->interface.bond &&
	    !text_equal(settings->vf.mac, settings->interface.mac))
		return error_set(err, -EINVAL, "vf.mac gives the link %s; keep one of the two",
				 settings->vf.mac);
	return 0;
}

int upper_inspect(const struct claimed_nic *nic, struct error *err)
{
	if (nic->settings->interface.mac && check_mac(nic, err) < 0)
		return error_wrap(err, -EINVAL, "interface.mac");

	int rc = carries_vlans(nic) ? check_vlans(nic, err) : 0;

	if (rc < 0)
		return error_wrap(err, rc, "interface.vlans");
	return nic->settings->interface.bond ? check_mode(nic, err) : 0;
}
