/* PCI functions: their addresses, their place in the tree, and SR-IOV. */
#pragma once

#include "sysfs/reader.h"
#include "sysfs/sysfs_device.h"

/* The routing ID (bus, device and function as one number) of an address such as 0000:3b:00.2, or -1. */
int pci_routing_id(const char *address);

/* The part of a sysfs path from its PCIe root on, borrowed, or NULL. */
const char *pci_path_in(const char *path);

/* Whether the function, an open folder, is a network controller or has an RDMA device. */
bool pci_is_nic(struct sysfs_dir function);

/* Fills in what a scalable function shares with its PCI function: the model and the position. Here
 * and below, last is the previous read of the device, or NULL. */
void pci_read_common(struct sysfs_dir function, const char *path, const struct sysfs_device *last,
		     struct sysfs_device *device);

/* Fills in the type, and the PF and index or the number of VFs. */
void pci_read_sriov(struct sysfs_dir function, const struct sysfs_device *last, struct sysfs_device *device);

struct pci_gpu {
	char *address, *path; /* as in struct sysfs_device */
	const char *vendor, *device;
	int numa_node;
};

struct pci_gpus {
	struct pci_gpu *items; /* by address */
	size_t count;
};

/* Finds GPUs and other accelerators, without their VFs and without a server's console adapter. On a failure,
 * the functions that could not be read stay as gpus had them, and the others are brought up to date. */
int pci_gpus_update(const char *root, struct pci_gpus *gpus, struct error *err);
void pci_gpus_clear(struct pci_gpus *gpus);

/* Larger for a GPU that shares more bridges with the device, and then for one on its NUMA node; 0 for
 * neither. */
int pci_gpu_nearness(const struct pci_gpu *gpu, const struct sysfs_device *device);

/* Whether the function's vital product data marks it as the one through which the host manages its
 * NVSwitches. The card answers a few bytes at a time, and only to root. */
int pci_manages_nvswitch(const char *root, const char *id, bool *ret, struct error *err);

/* The first of the nearest. Borrowed, or NULL. */
const struct pci_gpu *pci_nearest_gpu(const struct pci_gpus *gpus, const struct sysfs_device *device);
