// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
/* The PCI drivers, and what a function's driver makes once it is bound. */
#include "imitation.h"

#include <linux/module.h>

enum personality personality;
struct function functions[PF_COUNT * (1 + MAX_VFS)];

static char *personality_name = "";
module_param_named(personality, personality_name, charp, 0444);

/* Taking VFs away costs a second for each PF, so they stay for the next load. */
static bool unloading;

/* Needs `lifecycle`. */
static int add_what_is_due(struct function *f)
{
	int rc = 0;

	if (personality != INFINIBAND && !f->is_efa && !f->link) {
		if (delay_runs(f, DELAY_LINK))
			return 0;
		rc = ethernet_add_link(f);
	}
	if (!rc && !f->rdma && !delay_runs(f, DELAY_RDMA))
		rc = rdma_add(f);
	return rc;
}

static void settle(struct work_struct *work)
{
	struct function *f = container_of(to_delayed_work(work), struct function, settle);

	scoped_guard(mutex, &f->lifecycle) {
		if (!f->pdev)
			return;
		WARN_ON(add_what_is_due(f));
		rdma_announce_port(f);
	}
	rtnl_lock();
	ethernet_finish_reset(f);
	wire_update_carriers();
	rtnl_unlock();
	rdma_rename_if_due(f);
	delay_schedule(f);
}

/* QEMU puts each PF on a bus of its own, counting from 1. */
static struct function *find_function(struct pci_dev *pdev)
{
	unsigned int port = pci_physfn(pdev)->bus->number - 1;
	int index = pdev->is_virtfn ? pci_iov_vf_id(pdev) : -1;

	if (port >= PF_COUNT || index >= MAX_VFS)
		return NULL;
	return vf_of(&functions[port * (1 + MAX_VFS)], index);
}

static void remove_function(struct pci_dev *pdev)
{
	struct function *f = pci_get_drvdata(pdev);

	if (!is_vf(f) && !unloading)
		pci_disable_sriov(pdev);
	guard(mutex)(&f->lifecycle);
	switchdev_remove(f);
	rdma_remove(f);
	wire_remove_links(f);
	f->pdev = NULL;
}

static int start_function(struct function *f, struct pci_dev *pdev)
{
	guard(mutex)(&f->lifecycle);
	f->pdev = pdev;
	f->is_efa = f->wants_efa;
	/* A GUID of all ones stands for none. */
	f->guids.node = f->vport.firmware.node == U64_MAX ? 0 : f->vport.firmware.node;
	f->guids.port = f->vport.firmware.port == U64_MAX ? 0 : f->vport.firmware.port;
	delay_start(f, DELAY_LINK);
	delay_start(f, DELAY_RDMA);
	delay_start(f, DELAY_SUBNET_MANAGER);
	return switchdev_add(f) ?: add_what_is_due(f);
}

static int probe_function(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct function *f = find_function(pdev);
	int rc;

	if (!f || f->wants_efa != !strcmp(pdev->driver->name, "efa"))
		return -ENODEV;
	pci_set_drvdata(pdev, f);
	rc = call_begin(f, CALL_BIND);
	if (!rc && (rc = start_function(f, pdev)))
		remove_function(pdev);
	return call_end(f, CALL_BIND, rc);
}

static int set_vf_count(struct pci_dev *pdev, int count)
{
	struct function *pf = pci_get_drvdata(pdev);
	int rc = 0;

	if (count) {
		rc = pci_enable_sriov(pdev, count);
	} else {
		pci_disable_sriov(pdev);
		rtnl_lock();
		for (int i = 0; i < MAX_VFS; i++)
			vport_clear(vf_of(pf, i));
		rtnl_unlock();
	}
	switchdev_set_vf_count(pf, pci_num_vf(pdev));
	return rc ?: count;
}

#define IGB_PF PCI_VDEVICE(INTEL, 0x10c9)
#define IGB_VF PCI_VDEVICE(INTEL, 0x10ca)

static const struct pci_device_id pf_ids[] = { { IGB_PF }, {} };
static const struct pci_device_id vf_ids[] = { { IGB_VF }, {} };
static const struct pci_device_id all_ids[] = { { IGB_PF }, { IGB_VF }, {} };

static struct pci_driver pf_driver = {
	.probe = probe_function,
	.remove = remove_function,
	.sriov_configure = set_vf_count,
};

/* mlx5 has one driver for PFs and VFs, so there this one is free to be EFA's. */
static struct pci_driver vf_driver = {
	.id_table = vf_ids,
	.probe = probe_function,
	.remove = remove_function,
};

static void init_function(struct function *f)
{
	int position = f - functions;

	f->port = position / (1 + MAX_VFS);
	f->index = position % (1 + MAX_VFS) - 1;
	f->pf = f - 1 - f->index;
	mutex_init(&f->lifecycle);
	INIT_DELAYED_WORK(&f->settle, settle);
	vport_clear(f);
}

static void stop_work(void)
{
	FOR_EACH_FUNCTION(f)
		disable_delayed_work_sync(&f->settle);
}

static int __init imitation_init(void)
{
	static const char *const names[] = {
		[MLX5] = "mlx5", [INFINIBAND] = "infiniband", [ICE] = "ice", [I40E] = "i40e"
	};
	int rc = match_string(names, ARRAY_SIZE(names), personality_name);

	if (rc < 0)
		return rc;
	personality = rc;
	pf_driver.name = is_intel() ? names[personality] : "mlx5_core";
	vf_driver.name = is_intel() ? "iavf" : "efa";
	pf_driver.id_table = is_intel() ? pf_ids : all_ids;
	FOR_EACH_FUNCTION(f)
		init_function(f);

	if ((rc = control_start()))
		return rc;
	if ((rc = rtnl_link_register(&ipoib_link_ops)))
		goto no_link_ops;
	if ((rc = ib_register_client(&rdma_client)))
		goto no_client;
	if ((rc = pci_register_driver(&pf_driver)))
		goto no_pf_driver;
	if (!(rc = pci_register_driver(&vf_driver)))
		return 0;

	pci_unregister_driver(&pf_driver);
no_pf_driver:
	ib_unregister_client(&rdma_client);
no_client:
	rtnl_link_unregister(&ipoib_link_ops);
no_link_ops:
	control_stop();
	stop_work();
	return rc;
}

static void __exit imitation_exit(void)
{
	unloading = true;
	control_stop();
	stop_work();
	pci_unregister_driver(&vf_driver);
	pci_unregister_driver(&pf_driver);
	ib_unregister_client(&rdma_client);
	rtnl_link_unregister(&ipoib_link_ops);
}

module_init(imitation_init);
module_exit(imitation_exit);
MODULE_DESCRIPTION("Imitated NICs for nicdra's tests");
/* The kernel has no tag for Apache-2.0. This is the one of the two licences under which it is loaded. */
MODULE_LICENSE("GPL");
