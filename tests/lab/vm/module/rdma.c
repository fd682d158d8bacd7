// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* An RDMA device with one port and no verbs. The kernel's own core gives it its uverbs node, fills its RoCE
 * GID table and moves it between namespaces. */
#include "imitation.h"

#include <linux/umh.h>

#define SUBNET_PREFIX 0xfe80000000000000ULL

struct rdma_device {
	struct ib_device device;
	struct function *function;
};

static struct function *owner_of(struct ib_device *device)
{
	return container_of(device, struct rdma_device, device)->function;
}

static bool is_roce(const struct function *f)
{
	return personality != INFINIBAND && !f->is_efa;
}

enum ib_port_state rdma_port_state(struct function *f)
{
	if (f->is_efa)
		return IB_PORT_ACTIVE;
	if (personality != INFINIBAND)
		return netif_running(f->link) && netif_carrier_ok(f->link) ? IB_PORT_ACTIVE : IB_PORT_DOWN;
	if (!f->guids.port || !wire_reaches(f))
		return IB_PORT_DOWN;
	return delay_runs(f, DELAY_SUBNET_MANAGER) ? IB_PORT_INIT : IB_PORT_ACTIVE;
}

void rdma_port_gid(const struct function *f, union ib_gid *gid)
{
	gid->global.subnet_prefix = cpu_to_be64(SUBNET_PREFIX);
	gid->global.interface_id = cpu_to_be64(f->guids.port);
}

/* For RoCE the core does this, from the link's events. */
void rdma_announce_port(struct function *f)
{
	struct ib_event event = { .device = f->rdma, .element.port_num = 1 };
	enum ib_port_state state;

	if (personality != INFINIBAND || !f->rdma || (state = rdma_port_state(f)) == f->announced)
		return;
	f->announced = state;
	event.event = state == IB_PORT_ACTIVE ? IB_EVENT_PORT_ACTIVE : IB_EVENT_PORT_ERR;
	ib_dispatch_event(&event);
}

static int query_device(struct ib_device *device, struct ib_device_attr *attr, struct ib_udata *udata)
{
	attr->sys_image_guid = cpu_to_be64(owner_of(device)->pf->guids.node);
	attr->max_pkeys = 1;
	return 0;
}

static int query_port(struct ib_device *device, u32 port, struct ib_port_attr *attr)
{
	struct function *f = owner_of(device);
	/* A refusal while the core sets the device up would only undo the bind. */
	int rc = f->rdma ? call_begin(f, CALL_QUERY_PORT) : 0;

	attr->state = rdma_port_state(f);
	attr->phys_state =
		attr->state == IB_PORT_DOWN ? IB_PORT_PHYS_STATE_DISABLED : IB_PORT_PHYS_STATE_LINK_UP;
	attr->max_mtu = attr->active_mtu = IB_MTU_4096;
	attr->active_width = IB_WIDTH_4X;
	attr->active_speed = IB_SPEED_EDR;
	attr->pkey_tbl_len = 1;
	attr->gid_tbl_len = is_roce(f) ? 16 : 1;
	if (is_roce(f)) {
		attr->ip_gids = true;
		attr->active_mtu = ib_mtu_int_to_enum(f->link->mtu - 96);
	} else if (!f->is_efa && attr->state == IB_PORT_ACTIVE) {
		attr->sm_lid = 1;
		attr->lid = 2 + f->port;
	}
	return call_end(f, CALL_QUERY_PORT, rc);
}

static int get_port_immutable(struct ib_device *device, u32 port, struct ib_port_immutable *immutable)
{
	immutable->pkey_tbl_len = 1;
	immutable->gid_tbl_len = is_roce(owner_of(device)) ? 16 : 1;
	if (owner_of(device)->is_efa)
		return 0;
	if (personality == INFINIBAND)
		immutable->core_cap_flags = RDMA_CORE_CAP_PROT_IB;
	else if (personality == MLX5)
		immutable->core_cap_flags = RDMA_CORE_CAP_PROT_ROCE | RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP;
	else
		immutable->core_cap_flags = RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP;
	return 0;
}

static enum rdma_link_layer get_link_layer(struct ib_device *device, u32 port)
{
	if (owner_of(device)->is_efa)
		return IB_LINK_LAYER_UNSPECIFIED;
	return personality == INFINIBAND ? IB_LINK_LAYER_INFINIBAND : IB_LINK_LAYER_ETHERNET;
}

static int query_gid(struct ib_device *device, u32 port, int index, union ib_gid *gid)
{
	rdma_port_gid(owner_of(device), gid);
	return 0;
}

static int query_pkey(struct ib_device *device, u32 port, u16 index, u16 *pkey)
{
	*pkey = DEFAULT_PKEY;
	return 0;
}

/* The core makes a uverbs node only for a driver that has contexts. These hold nothing. */
struct context {
	struct ib_ucontext core;
};

static int alloc_context(struct ib_ucontext *context, struct ib_udata *udata)
{
	return 0;
}

static void end_context(struct ib_ucontext *context)
{
}

static const struct ib_device_ops device_ops = {
	.owner = THIS_MODULE,
	.uverbs_abi_ver = 1,
	.query_device = query_device,
	.query_port = query_port,
	.query_gid = query_gid,
	.query_pkey = query_pkey,
	.get_port_immutable = get_port_immutable,
	.get_link_layer = get_link_layer,
	.alloc_ucontext = alloc_context,
	.dealloc_ucontext = end_context,
	INIT_RDMA_OBJ_SIZE(ib_ucontext, context, core),
};

static const struct ib_device_ops movable_ops = { .disassociate_ucontext = end_context };

int rdma_add(struct function *f)
{
	struct rdma_device *made = ib_alloc_device(rdma_device, device);
	struct ib_device *device;
	int rc = 0;

	if (!made)
		return -ENOMEM;
	made->function = f;
	device = &made->device;
	device->node_type = f->is_efa ? RDMA_NODE_UNSPECIFIED : RDMA_NODE_IB_CA;
	device->node_guid = cpu_to_be64(is_intel() ? guid_from_mac(f->link->dev_addr) : f->guids.node);
	device->phys_port_cnt = 1;
	device->num_comp_vectors = 1;
	device->dev.parent = &f->pdev->dev;
	ib_set_device_ops(device, &device_ops);
	if (!f->immovable && !f->is_efa)
		ib_set_device_ops(device, &movable_ops);
	if (is_roce(f))
		rc = ib_device_set_netdev(device, f->link, 1);
	rc = rc
		     ?: ib_register_device(device,
					   is_intel()  ? "irdma%d"
					   : f->is_efa ? "efa_%d"
						       : "mlx5_%d",
					   NULL);
	if (rc) {
		ib_dealloc_device(device);
		return rc;
	}
	f->rdma = device;
	f->announced = IB_PORT_NOP;
	f->wants_rename = true;
	delay_start(f, DELAY_RENAME);
	return personality == MLX5 && is_roce(f) ? traffic_class_add(f) : 0;
}

void rdma_remove(struct function *f)
{
	if (!f->rdma)
		return;
	traffic_class_remove(f);
	ib_unregister_device(f->rdma);
	ib_dealloc_device(f->rdma);
	f->rdma = NULL;
}

/* Stands in for rdma-core's udev rule, and like it goes through user space. */
void rdma_rename_if_due(struct function *f)
{
	char old[IB_DEVICE_NAME_MAX], new[IB_DEVICE_NAME_MAX];
	char *argv[] = { "/usr/bin/rdma", "dev", "set", old, "name", new, NULL };
	char *environment[] = { NULL };

	scoped_guard(mutex, &f->lifecycle) {
		if (!f->rdma || !f->wants_rename || delay_runs(f, DELAY_RENAME))
			return;
		f->wants_rename = false;
		strscpy(old, f->rdma->name);
		snprintf(new, sizeof(new), "%sp%ds%df%d", personality == INFINIBAND ? "ib" : "roce",
			 f->pdev->bus->number, PCI_SLOT(f->pdev->devfn), PCI_FUNC(f->pdev->devfn));
	}
	if (!call_usermodehelper(argv[0], argv, environment, UMH_WAIT_PROC))
		atomic_inc(&f->events[EVENT_RENAME]);
}

/* The core removes and adds each client when a device moves, which is what remakes an IPoIB link. */
static int client_add(struct ib_device *device)
{
	if (device->ops.query_port != query_port)
		return -EOPNOTSUPP;
	atomic_inc(&owner_of(device)->events[EVENT_RDMA_ADD]);
	return personality == INFINIBAND ? ipoib_add_link(owner_of(device)) : 0;
}

static void client_remove(struct ib_device *device, void *data)
{
	if (personality == INFINIBAND)
		wire_remove_links(owner_of(device));
}

struct ib_client rdma_client = {
	.name = "imitation",
	.add = client_add,
	.remove = client_remove,
	.no_kverbs_req = true,
};
