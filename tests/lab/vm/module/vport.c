// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* A VF's settings, as each PF driver takes and reports them. */
#include "imitation.h"

#include <linux/if_vlan.h>

#define I40E_WAIT_MS 300
#define ICE_WAIT_MS 800

u64 guid_from_mac(const u8 *mac)
{
	u64 number = ether_addr_to_u64(mac);

	return (number >> 24) << 40 | 0xfffeULL << 24 | (number & 0xffffff);
}

void vport_clear(struct function *f)
{
	struct vport fresh = { .vlan_proto = htons(ETH_P_8021Q), .spoofchk = is_intel() && is_vf(f) };

	if (!is_vf(f)) {
		u64_to_ether_addr(0x021a00000001 + f->port, fresh.mac);
		fresh.firmware.node = fresh.firmware.port = guid_from_mac(fresh.mac);
	} else if (personality == INFINIBAND) {
		/* mlx5 gives new VFs the GUIDs that were set for the old ones. */
		fresh.firmware = fresh.reported = f->vport.reported;
	}
	f->vport = fresh;
}

static int wait_until_ready(struct function *vf, enum call call)
{
	if (personality == ICE)
		return delay_wait(vf, DELAY_PF_BUSY, ICE_WAIT_MS) ? 0 : -EBUSY;
	if (personality != I40E || call == CALL_GET_VF_CONFIG || call == CALL_SET_VF_TRUST ||
	    call == CALL_SET_VF_LINK_STATE)
		return 0;
	return delay_wait(vf, DELAY_PF_BUSY, I40E_WAIT_MS) ? 0 : -EAGAIN;
}

/* Returns the VF if the PF goes on with the call, which then counts as made; else an error. `verdict` is
 * the driver's own objection to the arguments. */
static struct function *admit(struct net_device *dev, int index, enum call call, int verdict)
{
	struct function *vf;
	int rc;

	if (index < 0 || index >= dev_num_vf(dev->dev.parent))
		return ERR_PTR(-EINVAL);
	vf = vf_of(function_of(dev), index);
	rc = call_end(vf, call, call_begin(vf, call) ?: verdict ?: wait_until_ready(vf, call));
	return rc ? ERR_PTR(rc) : vf;
}

static int mlx5_legacy_only(struct net_device *dev)
{
	return personality == MLX5 && function_of(dev)->switchdev ? -EOPNOTSUPP : 0;
}

int vport_get_config(struct net_device *dev, int index, struct ifla_vf_info *info)
{
	struct function *vf = admit(dev, index, CALL_GET_VF_CONFIG, 0);

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	if (personality == INFINIBAND) {
		memset(info, 0, sizeof(*info));
		memcpy(info->mac, dev->dev_addr, dev->addr_len);
	} else {
		memcpy(info->mac, vf->vport.mac, ETH_ALEN);
		info->vlan = vf->vport.vlan;
		info->qos = vf->vport.qos;
		if (vf->vport.vlan || vf->vport.qos)
			info->vlan_proto = vf->vport.vlan_proto;
		info->spoofchk = vf->vport.spoofchk;
		info->trusted = vf->vport.trusted;
		info->min_tx_rate = vf->vport.min_rate;
		info->max_tx_rate = vf->vport.max_rate;
	}
	info->vf = index;
	info->linkstate = vf->vport.link_state;
	return 0;
}

int vport_set_mac(struct net_device *dev, int index, u8 *mac)
{
	struct function *vf = admit(dev, index, CALL_SET_VF_MAC, is_multicast_ether_addr(mac) ? -EINVAL : 0);

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	if (personality == ICE && ether_addr_equal(vf->vport.mac, mac))
		return 0;
	ether_addr_copy(vf->vport.mac, mac);
	vf->vport.pinned = !is_zero_ether_addr(mac);
	if (is_intel())
		ethernet_start_reset(vf);
	else
		vf->vport.firmware.node = guid_from_mac(mac); /* also from a zero MAC */
	return 0;
}

static int judge_vlan(struct net_device *dev, u16 vlan, u8 qos, __be16 proto)
{
	if (vlan >= VLAN_N_VID || qos > 7)
		return -EINVAL;
	if (proto != htons(ETH_P_8021Q) && personality != ICE)
		return -EPROTONOSUPPORT;
	return vlan ? mlx5_legacy_only(dev) : 0;
}

int vport_set_vlan(struct net_device *dev, int index, u16 vlan, u8 qos, __be16 proto)
{
	struct function *vf = admit(dev, index, CALL_SET_VF_VLAN, judge_vlan(dev, vlan, qos, proto));

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	if (mlx5_legacy_only(dev) ||
	    (vf->vport.vlan == vlan && vf->vport.qos == qos && vf->vport.vlan_proto == proto))
		return 0;
	vf->vport.vlan = vlan;
	vf->vport.qos = qos;
	vf->vport.vlan_proto = proto;
	if (is_intel())
		ethernet_start_reset(vf);
	return 0;
}

int vport_set_rate(struct net_device *dev, int index, int min_rate, int max_rate)
{
	struct function *vf =
		admit(dev, index, CALL_SET_VF_RATE, personality == I40E && min_rate ? -EINVAL : 0);

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	vf->vport.min_rate = min_rate;
	vf->vport.max_rate = max_rate;
	return 0;
}

int vport_set_spoofchk(struct net_device *dev, int index, bool on)
{
	struct function *vf = admit(dev, index, CALL_SET_VF_SPOOFCHK, mlx5_legacy_only(dev));

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	vf->vport.spoofchk = on;
	return 0;
}

/* Linux 6.12 resets an Intel VF at each change of trust. Later ones mostly do not. */
int vport_set_trust(struct net_device *dev, int index, bool on)
{
	struct function *vf =
		admit(dev, index, CALL_SET_VF_TRUST, function_of(dev)->switchdev ? -EOPNOTSUPP : 0);

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	if (is_intel() && vf->vport.trusted != on)
		ethernet_start_reset(vf);
	vf->vport.trusted = on;
	return 0;
}

int vport_set_link_state(struct net_device *dev, int index, int state)
{
	int verdict = state < 0 || state >= __IFLA_VF_LINK_STATE_MAX ? -EINVAL : mlx5_legacy_only(dev);
	struct function *vf = admit(dev, index, CALL_SET_VF_LINK_STATE, verdict);

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	if (personality == I40E && state != vf->vport.link_state && state != IFLA_VF_LINK_STATE_DISABLE)
		ethernet_start_reset(vf);
	vf->vport.link_state = state;
	wire_update_carriers();
	mod_delayed_work(system_long_wq, &vf->settle, 0);
	return 0;
}

int vport_set_guid(struct net_device *dev, int index, u64 guid, int type)
{
	struct function *vf = admit(dev, index, CALL_SET_VF_GUID, 0);

	if (IS_ERR(vf))
		return PTR_ERR(vf);
	if (type == IFLA_VF_IB_NODE_GUID)
		vf->vport.firmware.node = vf->vport.reported.node = guid;
	else
		vf->vport.firmware.port = vf->vport.reported.port = guid;
	return 0;
}

int vport_get_guid(struct net_device *dev, int index, struct ifla_vf_guid *node, struct ifla_vf_guid *port)
{
	const struct vport *vport = &vf_of(function_of(dev), index)->vport;

	node->guid = vport->reported.node;
	port->guid = vport->reported.port;
	return 0;
}
