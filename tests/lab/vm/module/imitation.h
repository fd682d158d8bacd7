// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* A driver for QEMU's igb functions that leaves the hardware alone, and behaves towards user space as
 * mlx5, ice, i40e and iavf do. It is for tests only: see ../imitation.py. */
#pragma once

#include <linux/etherdevice.h>
#include <linux/pci.h>
#include <linux/rtnetlink.h>
#include <rdma/ib_verbs.h>

#define PF_COUNT 2
#define MAX_VFS 8
#define HELD (-1)
#define DEFAULT_PKEY 0xffff

enum personality { MLX5, INFINIBAND, ICE, I40E };

enum delay {
	DELAY_LINK,
	DELAY_RDMA,
	DELAY_RENAME,
	DELAY_CARRIER,
	DELAY_SUBNET_MANAGER,
	DELAY_RESET,
	DELAY_PF_BUSY,
	DELAYS
};

/* A test can count each of these, and have it refused. */
enum call {
	CALL_BIND,
	CALL_OPEN,
	CALL_SET_MAC,
	CALL_SET_VF_MAC,
	CALL_SET_VF_VLAN,
	CALL_SET_VF_RATE,
	CALL_SET_VF_SPOOFCHK,
	CALL_SET_VF_TRUST,
	CALL_SET_VF_LINK_STATE,
	CALL_SET_VF_GUID,
	CALL_GET_VF_CONFIG,
	CALL_QUERY_PORT,
	CALLS
};

enum event { EVENT_RESET, EVENT_RENAME, EVENT_RDMA_ADD, EVENT_SPOOFED, EVENTS };

struct guids {
	u64 node, port;
};

/* What a PF keeps about a VF. It outlasts the VF's driver. Under rtnl. */
struct vport {
	u8 mac[ETH_ALEN] __aligned(2);
	bool pinned; /* the MAC came through the PF */
	bool spoofchk, trusted;
	u16 vlan;
	u8 qos;
	__be16 vlan_proto;
	int min_rate, max_rate, link_state;
	struct guids reported; /* as last set through the PF */
	struct guids firmware; /* what the VF's driver finds when it starts */
};

/* A PF or a VF. All exist from the start, so that a test can prepare one that is not there yet. */
struct function {
	struct function *pf; /* itself, for a PF */
	int port;            /* which PF */
	int index;           /* of a VF; -1 for a PF */
	struct vport vport;
	struct delayed_work settle; /* does what has become due */

	/* Under `lifecycle`, which comes before rtnl. */
	struct mutex lifecycle;
	struct pci_dev *pdev; /* while bound */
	struct ib_device *rdma;
	struct devlink *devlink;
	struct traffic_class *traffic_class;
	struct guids guids;
	enum ib_port_state announced;
	bool wants_rename, is_efa;

	/* Under rtnl. */
	struct net_device *link;
	struct net_device *representor;
	bool resetting, switchdev;

	/* Set by the test. */
	bool unplugged, immovable, wants_efa;

	/* Private to control.c. */
	struct {
		int ms;
		bool running;
		unsigned long since;
	} delays[DELAYS];
	struct {
		int made, refused, error, to_refuse;
	} calls[CALLS];
	atomic_t events[EVENTS];
};

/* The private part of a link that carries traffic. */
struct link {
	struct list_head on_wire;
	struct net_device *dev;
	struct function *function;
	struct net_device *parent; /* of an IPoIB child */
	u16 pkey, mode, umcast;
};

/* main.c */
extern enum personality personality;
extern struct function functions[PF_COUNT * (1 + MAX_VFS)];

#define FOR_EACH_FUNCTION(f) for (struct function *f = functions; f < functions + ARRAY_SIZE(functions); f++)

static inline bool is_intel(void)
{
	return personality == ICE || personality == I40E;
}

static inline bool is_vf(const struct function *f)
{
	return f->index >= 0;
}

static inline struct function *vf_of(struct function *pf, int index)
{
	return pf + 1 + index;
}

static inline struct function *function_of(const struct net_device *dev)
{
	return ((struct link *)netdev_priv(dev))->function;
}

/* control.c */
int control_start(void);
void control_stop(void);
void delay_start(struct function *f, enum delay delay);
bool delay_runs(struct function *f, enum delay delay);
/* Sleeps for at most `ms`, and returns whether the delay is over. */
bool delay_wait(struct function *f, enum delay delay, int ms);
/* Has `settle` run when the next delay ends. */
void delay_schedule(struct function *f);
/* Returns the error that the test wants for this call, or 0. */
int call_begin(struct function *f, enum call call);
/* Counts the call, and returns `rc`. */
int call_end(struct function *f, enum call call, int rc);

/* wire.c; all but wire_send and wire_remove_links need rtnl */
extern const struct ethtool_ops wire_ethtool_ops;
int wire_join(struct net_device *dev);
void wire_leave(struct net_device *dev);
int wire_open(struct net_device *dev);
int wire_stop(struct net_device *dev);
bool wire_reaches(const struct function *f);
void wire_update_carriers(void);
/* Consumes the packet, and offers `receive` a copy for each other link with carrier that `accepts` it. */
netdev_tx_t wire_send(struct sk_buff *skb, bool (*accepts)(const struct link *to, const struct sk_buff *skb),
		      void (*receive)(struct net_device *dev, struct sk_buff *skb));
void wire_remove_links(struct function *f);

/* ethernet.c */
int ethernet_add_link(struct function *f);
/* These need rtnl. */
void ethernet_start_reset(struct function *vf);
void ethernet_finish_reset(struct function *vf);

/* vport.c */
u64 guid_from_mac(const u8 *mac);
void vport_clear(struct function *f);
int vport_get_config(struct net_device *dev, int index, struct ifla_vf_info *info);
int vport_set_mac(struct net_device *dev, int index, u8 *mac);
int vport_set_vlan(struct net_device *dev, int index, u16 vlan, u8 qos, __be16 proto);
int vport_set_rate(struct net_device *dev, int index, int min_rate, int max_rate);
int vport_set_spoofchk(struct net_device *dev, int index, bool on);
int vport_set_trust(struct net_device *dev, int index, bool on);
int vport_set_link_state(struct net_device *dev, int index, int state);
int vport_set_guid(struct net_device *dev, int index, u64 guid, int type);
int vport_get_guid(struct net_device *dev, int index, struct ifla_vf_guid *node, struct ifla_vf_guid *port);

/* switchdev.c */
int switchdev_add(struct function *pf);
void switchdev_remove(struct function *pf);
void switchdev_set_vf_count(struct function *pf, int count);
int switchdev_port_name(struct net_device *dev, char *name, size_t size);
int switchdev_parent_id(struct net_device *dev, struct netdev_phys_item_id *id);

/* rdma.c */
extern struct ib_client rdma_client;
int rdma_add(struct function *f);
void rdma_remove(struct function *f);
enum ib_port_state rdma_port_state(struct function *f);
void rdma_port_gid(const struct function *f, union ib_gid *gid);
void rdma_announce_port(struct function *f);
void rdma_rename_if_due(struct function *f);

/* traffic_class.c */
int traffic_class_add(struct function *f);
void traffic_class_remove(struct function *f);

/* ipoib.c */
extern struct rtnl_link_ops ipoib_link_ops;
int ipoib_add_link(struct function *f);
