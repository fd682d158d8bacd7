// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* The one wire that all links share, and their carrier. */
#include "imitation.h"

#include <linux/ethtool.h>

static LIST_HEAD(links); /* changed under rtnl, and also read under RCU */

int wire_join(struct net_device *dev)
{
	struct link *link = netdev_priv(dev);

	link->dev = dev;
	if (!link->parent)
		link->function->link = dev;
	netif_carrier_off(dev);
	list_add_rcu(&link->on_wire, &links);
	return 0;
}

void wire_leave(struct net_device *dev)
{
	struct link *link = netdev_priv(dev);

	if (!link->parent)
		link->function->link = NULL;
	list_del_rcu(&link->on_wire);
}

void wire_remove_links(struct function *f)
{
	struct link *link;
	LIST_HEAD(doomed);

	rtnl_lock();
	list_for_each_entry(link, &links, on_wire)
		if (link->function == f)
			unregister_netdevice_queue(link->dev, &doomed);
	unregister_netdevice_many(&doomed);
	rtnl_unlock();
}

bool wire_reaches(const struct function *f)
{
	if (f->vport.link_state == IFLA_VF_LINK_STATE_AUTO)
		return !f->pf->unplugged;
	return f->vport.link_state == IFLA_VF_LINK_STATE_ENABLE;
}

static bool has_carrier(const struct link *link)
{
	struct function *f = link->function;

	if (!netif_running(link->dev) || f->resetting || delay_runs(f, DELAY_CARRIER))
		return false;
	if (personality == INFINIBAND)
		return rdma_port_state(f) == IB_PORT_ACTIVE && (!link->parent || netif_running(link->parent));
	if (personality == MLX5 && f->representor && !netif_running(f->representor))
		return false;
	return wire_reaches(f);
}

void wire_update_carriers(void)
{
	struct link *link;

	list_for_each_entry(link, &links, on_wire) {
		if (has_carrier(link))
			netif_carrier_on(link->dev);
		else
			netif_carrier_off(link->dev);
	}
}

int wire_open(struct net_device *dev)
{
	struct function *f = function_of(dev);
	int rc = call_begin(f, CALL_OPEN);

	ethernet_finish_reset(f);
	if (!rc && f->resetting)
		rc = -EBUSY;
	if (rc) {
		netif_carrier_off(dev);
	} else {
		if (dev == f->link)
			delay_start(f, DELAY_CARRIER);
		wire_update_carriers();
	}
	return call_end(f, CALL_OPEN, rc);
}

int wire_stop(struct net_device *dev)
{
	wire_update_carriers();
	return 0;
}

netdev_tx_t wire_send(struct sk_buff *skb, bool (*accepts)(const struct link *to, const struct sk_buff *skb),
		      void (*receive)(struct net_device *dev, struct sk_buff *skb))
{
	struct link *to;

	DEV_STATS_INC(skb->dev, tx_packets);
	DEV_STATS_ADD(skb->dev, tx_bytes, skb->len);
	guard(rcu)();
	list_for_each_entry_rcu(to, &links, on_wire) {
		struct sk_buff *copy;

		if (to->dev == skb->dev || !netif_carrier_ok(to->dev) || !accepts(to, skb))
			continue;
		copy = skb_copy(skb, GFP_ATOMIC);
		if (!copy)
			continue;
		DEV_STATS_INC(to->dev, rx_packets);
		DEV_STATS_ADD(to->dev, rx_bytes, skb->len);
		receive(to->dev, copy);
	}
	consume_skb(skb);
	return NETDEV_TX_OK;
}

static int get_link_ksettings(struct net_device *dev, struct ethtool_link_ksettings *settings)
{
	settings->base.speed = netif_carrier_ok(dev) ? SPEED_100000 : SPEED_UNKNOWN;
	settings->base.duplex = netif_carrier_ok(dev) ? DUPLEX_FULL : DUPLEX_UNKNOWN;
	settings->base.port = PORT_OTHER;
	return 0;
}

const struct ethtool_ops wire_ethtool_ops = {
	.get_link = ethtool_op_get_link,
	.get_link_ksettings = get_link_ksettings,
};
