// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* The Ethernet link of a PF or VF, and iavf's resets. */
#include "imitation.h"

#define IAVF_MAC_WAIT_MS 2500

/* iavf takes the PF's MAC for it if there is one, and otherwise tells the PF its own. It sends no event. */
static void agree_on_mac(struct function *vf)
{
	if (is_zero_ether_addr(vf->vport.mac)) {
		ether_addr_copy(vf->vport.mac, vf->link->dev_addr);
	} else {
		eth_hw_addr_set(vf->link, vf->vport.mac);
		ether_addr_copy(vf->link->perm_addr, vf->vport.mac);
	}
}

void ethernet_start_reset(struct function *vf)
{
	atomic_inc(&vf->events[EVENT_RESET]);
	vf->resetting = true;
	delay_start(vf, DELAY_RESET);
	delay_start(vf, DELAY_PF_BUSY);
	wire_update_carriers();
}

void ethernet_finish_reset(struct function *vf)
{
	if (!vf->resetting || delay_runs(vf, DELAY_RESET))
		return;
	vf->resetting = false;
	if (vf->link)
		agree_on_mac(vf);
}

static int ask_pf_for_mac(struct function *vf, const u8 *mac)
{
	if (vf->resetting && !delay_wait(vf, DELAY_RESET, IAVF_MAC_WAIT_MS))
		return -EAGAIN;
	ethernet_finish_reset(vf);
	if (vf->vport.pinned && !vf->vport.trusted && !ether_addr_equal(mac, vf->vport.mac))
		return -EACCES;
	ether_addr_copy(vf->vport.mac, mac);
	return 0;
}

static int set_mac(struct net_device *dev, void *address)
{
	struct function *f = function_of(dev);
	int rc = call_begin(f, CALL_SET_MAC);
	u8 mac[ETH_ALEN] __aligned(2);

	memcpy(mac, ((struct sockaddr *)address)->sa_data, ETH_ALEN);
	if (!rc && !is_valid_ether_addr(mac))
		rc = -EADDRNOTAVAIL;
	if (!rc && is_intel() && is_vf(f))
		rc = ask_pf_for_mac(f, mac);
	if (!rc)
		eth_hw_addr_set(dev, mac);
	return call_end(f, CALL_SET_MAC, rc);
}

/* A link with further addresses, such as a macvlan's, is promiscuous: the driver claims no filter. */
static bool accepts(const struct link *to, const struct sk_buff *skb)
{
	const struct ethhdr *header = skb_eth_hdr(skb);

	if (to->function->vport.vlan != function_of(skb->dev)->vport.vlan)
		return false;
	return is_multicast_ether_addr(header->h_dest) || (to->dev->flags & IFF_PROMISC) ||
	       ether_addr_equal_unaligned(header->h_dest, to->dev->dev_addr);
}

static void receive(struct net_device *dev, struct sk_buff *skb)
{
	dev_forward_skb(dev, skb);
}

static netdev_tx_t transmit(struct sk_buff *skb, struct net_device *dev)
{
	struct function *f = function_of(dev);

	if (f->vport.spoofchk && !ether_addr_equal_unaligned(skb_eth_hdr(skb)->h_source, f->vport.mac)) {
		atomic_inc(&f->events[EVENT_SPOOFED]);
		kfree_skb(skb);
		return NETDEV_TX_OK;
	}
	return wire_send(skb, accepts, receive);
}

static int init_link(struct net_device *dev)
{
	struct function *f = function_of(dev);

	if (is_zero_ether_addr(f->vport.mac))
		eth_hw_addr_random(dev);
	else
		eth_hw_addr_set(dev, f->vport.mac);
	if (is_intel())
		ether_addr_copy(f->vport.mac, dev->dev_addr);
	f->resetting = false;
	return wire_join(dev);
}

#define LINK_OPS                                                                                             \
	.ndo_init = init_link, .ndo_uninit = wire_leave, .ndo_open = wire_open, .ndo_stop = wire_stop,       \
	.ndo_start_xmit = transmit, .ndo_set_mac_address = set_mac

static const struct net_device_ops vf_ops = { LINK_OPS };

static const struct net_device_ops pf_ops = {
	LINK_OPS,
	.ndo_get_vf_config = vport_get_config,
	.ndo_set_vf_mac = vport_set_mac,
	.ndo_set_vf_vlan = vport_set_vlan,
	.ndo_set_vf_rate = vport_set_rate,
	.ndo_set_vf_spoofchk = vport_set_spoofchk,
	.ndo_set_vf_trust = vport_set_trust,
	.ndo_set_vf_link_state = vport_set_link_state,
	.ndo_get_phys_port_name = switchdev_port_name,
	.ndo_get_port_parent_id = switchdev_parent_id,
};

int ethernet_add_link(struct function *f)
{
	struct net_device *dev = alloc_etherdev(sizeof(struct link));
	int rc;

	if (!dev)
		return -ENOMEM;
	((struct link *)netdev_priv(dev))->function = f;
	SET_NETDEV_DEV(dev, &f->pdev->dev);
	dev->netdev_ops = is_vf(f) ? &vf_ops : &pf_ops;
	dev->ethtool_ops = &wire_ethtool_ops;
	dev->max_mtu = 9702;
	dev->needs_free_netdev = true;
	rc = register_netdev(dev);
	if (rc)
		free_netdev(dev);
	return rc;
}
