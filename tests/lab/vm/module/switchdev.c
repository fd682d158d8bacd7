// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* The mode of a PF's switch, and its representors. They carry no traffic: the wire switches as before. */
#include "imitation.h"

#include <net/devlink.h>

int switchdev_port_name(struct net_device *dev, char *name, size_t size)
{
	const struct function *f = function_of(dev);

	if (!f->pf->switchdev)
		return -EOPNOTSUPP;
	snprintf(name, size, is_vf(f) ? "pf%dvf%d" : "p%d", f->port, f->index);
	return 0;
}

int switchdev_parent_id(struct net_device *dev, struct netdev_phys_item_id *id)
{
	const struct function *pf = function_of(dev)->pf;

	if (!pf->switchdev)
		return -EOPNOTSUPP;
	id->id_len = ETH_ALEN;
	memcpy(id->id, pf->vport.mac, ETH_ALEN);
	return 0;
}

static int open_or_stop(struct net_device *dev)
{
	wire_update_carriers();
	return 0;
}

static netdev_tx_t drop(struct sk_buff *skb, struct net_device *dev)
{
	kfree_skb(skb);
	return NETDEV_TX_OK;
}

static const struct net_device_ops representor_ops = {
	.ndo_open = open_or_stop,
	.ndo_stop = open_or_stop,
	.ndo_start_xmit = drop,
	.ndo_get_phys_port_name = switchdev_port_name,
	.ndo_get_port_parent_id = switchdev_parent_id,
};

static void add_representor(struct function *vf)
{
	struct net_device *dev = alloc_etherdev(sizeof(struct link));

	if (!dev)
		return;
	((struct link *)netdev_priv(dev))->function = vf;
	snprintf(dev->name, IFNAMSIZ, "pf%dr%d", vf->port, vf->index);
	SET_NETDEV_DEV(dev, &vf->pf->pdev->dev);
	eth_hw_addr_random(dev);
	dev->netdev_ops = &representor_ops;
	dev->netns_immutable = true;
	dev->needs_free_netdev = true;
	if (WARN_ON(register_netdevice(dev)))
		free_netdev(dev);
	else
		vf->representor = dev;
}

void switchdev_set_vf_count(struct function *pf, int count)
{
	rtnl_lock();
	for (int i = 0; i < MAX_VFS; i++) {
		struct function *vf = vf_of(pf, i);
		bool wanted = pf->switchdev && i < count;

		if (wanted && !vf->representor) {
			add_representor(vf);
		} else if (!wanted && vf->representor) {
			unregister_netdevice(vf->representor);
			vf->representor = NULL;
		}
	}
	if (pf->link)
		pf->link->netns_immutable = personality == MLX5 && pf->switchdev;
	wire_update_carriers();
	rtnl_unlock();
}

static int get_mode(struct devlink *devlink, u16 *mode)
{
	const struct function *pf = *(struct function **)devlink_priv(devlink);

	*mode = pf->switchdev ? DEVLINK_ESWITCH_MODE_SWITCHDEV : DEVLINK_ESWITCH_MODE_LEGACY;
	return 0;
}

static int set_mode(struct devlink *devlink, u16 mode, struct netlink_ext_ack *extack)
{
	struct function *pf = *(struct function **)devlink_priv(devlink);

	pf->switchdev = mode == DEVLINK_ESWITCH_MODE_SWITCHDEV;
	switchdev_set_vf_count(pf, pci_num_vf(pf->pdev));
	return 0;
}

static const struct devlink_ops devlink_ops = { .eswitch_mode_get = get_mode, .eswitch_mode_set = set_mode };

int switchdev_add(struct function *f)
{
	if (is_vf(f) || (personality != MLX5 && personality != ICE))
		return 0;
	f->devlink = devlink_alloc(&devlink_ops, sizeof(f), &f->pdev->dev);
	if (!f->devlink)
		return -ENOMEM;
	*(struct function **)devlink_priv(f->devlink) = f;
	devlink_register(f->devlink);
	return 0;
}

void switchdev_remove(struct function *f)
{
	if (!f->devlink)
		return;
	devlink_unregister(f->devlink);
	devlink_free(f->devlink);
	f->devlink = NULL;
	f->switchdev = false;
	switchdev_set_vf_count(f, 0);
}
