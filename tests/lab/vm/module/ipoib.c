// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* IPoIB links and their children. The mode and umcast are remembered, and have no effect. */
#include "imitation.h"

#include <linux/if_arp.h>
#include <linux/if_infiniband.h>
#include <linux/unaligned.h>

#define FULL_MEMBER 0x8000
#define GROUP_MTU 4092

struct address {
	u8 qp[4];
	u8 gid[16];
};

struct header {
	struct address to;
	__be16 protocol;
	u16 unused;
};

static int create_header(struct sk_buff *skb, struct net_device *dev, unsigned short type, const void *to,
			 const void *from, unsigned int length)
{
	struct header *header = skb_push(skb, sizeof(*header));

	*header = (struct header){ .protocol = htons(type) };
	memcpy(&header->to, to ?: dev->broadcast, INFINIBAND_ALEN);
	return sizeof(*header);
}

static bool is_multicast(const struct sk_buff *skb)
{
	return ((const struct header *)skb->data)->to.gid[0] == 0xff;
}

static bool accepts(const struct link *to, const struct sk_buff *skb)
{
	const struct link *from = netdev_priv(skb->dev);

	return to->pkey == from->pkey &&
	       (is_multicast(skb) || !memcmp(skb->data, to->dev->dev_addr, INFINIBAND_ALEN));
}

static void receive(struct net_device *dev, struct sk_buff *skb)
{
	skb_scrub_packet(skb, true);
	skb->dev = dev;
	skb->pkt_type = is_multicast(skb) ? PACKET_MULTICAST : PACKET_HOST;
	skb->protocol = ((const struct header *)skb->data)->protocol;
	skb_reset_mac_header(skb);
	skb_pull(skb, sizeof(struct header));
	netif_rx(skb);
}

static netdev_tx_t transmit(struct sk_buff *skb, struct net_device *dev)
{
	return wire_send(skb, accepts, receive);
}

/* Only the GUID may change, and only while the link is down. */
static int set_address(struct net_device *dev, void *argument)
{
	const u8 *address = (const u8 *)((struct sockaddr_storage *)argument)->__data;
	const size_t fixed = INFINIBAND_ALEN - sizeof(u64);
	int rc = call_begin(function_of(dev), CALL_SET_MAC);

	if (!rc && netif_running(dev))
		rc = -EBUSY;
	if (!rc && (memcmp(address, dev->dev_addr, fixed) || !get_unaligned_be64(address + fixed)))
		rc = -EINVAL;
	if (!rc)
		dev_addr_set(dev, address);
	return call_end(function_of(dev), CALL_SET_MAC, rc);
}

static int get_iflink(const struct net_device *dev)
{
	const struct link *link = netdev_priv(dev);

	return (link->parent ?: dev)->ifindex;
}

static int init_link(struct net_device *dev)
{
	static u32 next_qp = 0x100; /* under rtnl */
	const struct link *link = netdev_priv(dev);
	struct address own, group = { .qp = { 0, 0xff, 0xff, 0xff }, .gid = { 0xff, 0x12, 0x40, 0x1b } };
	union ib_gid gid;

	put_unaligned_be32(next_qp++, own.qp);
	rdma_port_gid(link->function, &gid);
	memcpy(own.gid, gid.raw, sizeof(own.gid));
	dev_addr_set(dev, (const u8 *)&own);

	put_unaligned_be16(link->pkey, group.gid + 4);
	put_unaligned_be32(U32_MAX, group.gid + 12);
	memcpy(dev->broadcast, &group, sizeof(group));
	return wire_join(dev);
}

#define LINK_OPS                                                                                             \
	.ndo_init = init_link, .ndo_uninit = wire_leave, .ndo_open = wire_open, .ndo_stop = wire_stop,       \
	.ndo_start_xmit = transmit, .ndo_get_iflink = get_iflink

static const struct net_device_ops vf_ops = { LINK_OPS };

static const struct net_device_ops pf_ops = {
	LINK_OPS,
	.ndo_set_mac_address = set_address,
	.ndo_get_vf_config = vport_get_config,
	.ndo_set_vf_link_state = vport_set_link_state,
	.ndo_set_vf_guid = vport_set_guid,
	.ndo_get_vf_guid = vport_get_guid,
};

static void setup(struct net_device *dev)
{
	static const struct header_ops header_ops = { .create = create_header };

	dev->header_ops = &header_ops;
	dev->netdev_ops = &vf_ops;
	dev->ethtool_ops = &wire_ethtool_ops;
	dev->type = ARPHRD_INFINIBAND;
	dev->flags = IFF_BROADCAST | IFF_MULTICAST;
	dev->features = NETIF_F_VLAN_CHALLENGED;
	dev->addr_len = INFINIBAND_ALEN;
	dev->hard_header_len = dev->min_header_len = sizeof(struct header);
	dev->tx_queue_len = 256;
	dev->mtu = 2044;
	dev->min_mtu = ETH_MIN_MTU;
	dev->max_mtu = GROUP_MTU;
	dev->needs_free_netdev = true;
}

int ipoib_add_link(struct function *f)
{
	struct net_device *dev = alloc_netdev(sizeof(struct link), "ib%d", NET_NAME_UNKNOWN, setup);
	int rc;

	if (!dev)
		return -ENOMEM;
	*(struct link *)netdev_priv(dev) = (struct link){ .function = f, .pkey = DEFAULT_PKEY };
	SET_NETDEV_DEV(dev, &f->pdev->dev);
	dev->rtnl_link_ops = &ipoib_link_ops;
	if (!is_vf(f))
		dev->netdev_ops = &pf_ops;
	rc = register_netdev(dev);
	if (rc)
		free_netdev(dev);
	return rc;
}

static int change_link(struct net_device *dev, struct nlattr *tb[], struct nlattr *data[],
		       struct netlink_ext_ack *extack)
{
	struct link *link = netdev_priv(dev);

	if (data && data[IFLA_IPOIB_MODE])
		link->mode = nla_get_u16(data[IFLA_IPOIB_MODE]);
	if (data && data[IFLA_IPOIB_UMCAST])
		link->umcast = nla_get_u16(data[IFLA_IPOIB_UMCAST]);
	return 0;
}

static int add_child(struct net_device *dev, struct rtnl_newlink_params *params,
		     struct netlink_ext_ack *extack)
{
	struct link *child = netdev_priv(dev);
	const struct link *parent;

	if (!params->tb[IFLA_LINK])
		return -EINVAL;
	child->parent = __dev_get_by_index(rtnl_newlink_link_net(params), nla_get_u32(params->tb[IFLA_LINK]));
	if (!child->parent || child->parent->rtnl_link_ops != &ipoib_link_ops)
		return -ENODEV;
	parent = netdev_priv(child->parent);
	child->function = parent->function;
	child->pkey = parent->pkey;
	if (params->data && params->data[IFLA_IPOIB_PKEY])
		child->pkey = nla_get_u16(params->data[IFLA_IPOIB_PKEY]) | FULL_MEMBER;
	if (parent->parent || child->pkey == FULL_MEMBER)
		return -EINVAL;
	dev->mtu = child->parent->mtu;
	change_link(dev, params->tb, params->data, extack);
	return register_netdevice(dev);
}

static void delete_child(struct net_device *dev, struct list_head *doomed)
{
	if (((struct link *)netdev_priv(dev))->parent)
		unregister_netdevice_queue(dev, doomed);
}

static size_t info_size(const struct net_device *dev)
{
	return 3 * nla_total_size(sizeof(u16));
}

static int fill_info(struct sk_buff *skb, const struct net_device *dev)
{
	const struct link *link = netdev_priv(dev);

	if (nla_put_u16(skb, IFLA_IPOIB_PKEY, link->pkey) || nla_put_u16(skb, IFLA_IPOIB_MODE, link->mode) ||
	    nla_put_u16(skb, IFLA_IPOIB_UMCAST, link->umcast))
		return -EMSGSIZE;
	return 0;
}

static const struct nla_policy policy[IFLA_IPOIB_MAX + 1] = {
	[IFLA_IPOIB_PKEY] = { .type = NLA_U16 },
	[IFLA_IPOIB_MODE] = { .type = NLA_U16 },
	[IFLA_IPOIB_UMCAST] = { .type = NLA_U16 },
};

struct rtnl_link_ops ipoib_link_ops = {
	.kind = "ipoib",
	.netns_refund = true,
	.priv_size = sizeof(struct link),
	.maxtype = IFLA_IPOIB_MAX,
	.policy = policy,
	.setup = setup,
	.newlink = add_child,
	.changelink = change_link,
	.dellink = delete_child,
	.get_size = info_size,
	.fill_info = fill_info,
};
