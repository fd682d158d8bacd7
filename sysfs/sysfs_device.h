/* What sysfs says about one network or RDMA device: a plain snapshot, with no policy.
 *
 * A device's id is its place in sysfs, relative to the root, which renames do not change:
 *
 *   bus/pci/devices/0000:3b:00.2            a PCI function, with all its netdevs and RDMA devices
 *   bus/auxiliary/devices/mlx5_core.sf.2    a scalable function
 *   bus/netdevsim/devices/netdevsim1#p1     one port of a device on another bus
 *   bus/netdevsim/devices/netdevsim1#vf0    a VF that has no function of its own
 *   class/net/bond0                         a link with no device behind it
 *   class/infiniband/hns_0                  an RDMA device with neither function nor parent link
 */
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

/* How ids start. */
#define SYSFS_PCI "bus/pci/devices/"
#define SYSFS_AUXILIARY "bus/auxiliary/devices/"
#define SYSFS_NET "class/net/"
#define SYSFS_RDMA "class/infiniband/"

/* The longest name, which leaves room in a DNS label for "-share-9999". */
#define SYSFS_NAME_MAX 52

enum sysfs_type { SYSFS_PF, SYSFS_VF, SYSFS_SF, SYSFS_VIRTUAL };
enum sysfs_link_type { SYSFS_LINK_UNKNOWN, SYSFS_LINK_ETHERNET, SYSFS_LINK_INFINIBAND };

/* Throughout, what is unknown or does not apply is NULL or -1. A const string is shared, and never freed. */

struct sysfs_netdev {
	char name[IFNAMSIZ];
	int port; /* dev_port */
	enum sysfs_link_type link_type;
	int mtu, speed_mbps; /* The speed is not read where there is a PF to ask. */
	bool up;             /* administratively */
	int carrier;         /* unknown while it is down */
	char *master, *upper;
	bool bond;
	bool netvsc;    /* Its master is Hyper-V's synthetic NIC, which keeps it in its own namespace. */
	bool connected; /* IPoIB's mode */
};

/* The PF's end of a VF's or scalable function's link, in switchdev mode. */
struct sysfs_representor {
	char name[IFNAMSIZ];
	enum sysfs_type type; /* These two are those of the function. */
	int index;
	bool up; /* administratively */
};

struct sysfs_rdma_port {
	int number;
	enum sysfs_link_type link_type;
	int active; /* 1 in state ACTIVE, 0 in any other */
	int speed_mbps;

	/* InfiniBand only */
	char *guid, *pkey;
	bool lacks_guid;     /* It is all zeros or all ones, as a new VF's is. */
	bool awaits_manager; /* It has a link, but no subnet manager has made it active. */
};

struct sysfs_rdma {
	char *name;
	const char *protocol; /* "ib", "roce" or "iwarp" */
	char *firmware;
	char *parent;   /* The netdev beneath a software device, which dies when that changes namespace. */
	ino_t instance; /* A rename keeps it, and a driver that starts anew does not. 0 if unknown. */
	struct sysfs_rdma_port *ports;
	size_t port_count;
	bool has_vports;   /* It has a port for each function of a switch. Only the first is listed, with no
			      state. */
	bool lacks_uverbs; /* No process can use it. A brief read does not look. */
};

struct sysfs_device {
	char *id;
	char *name; /* a DNS label that depends on the id alone */
	enum sysfs_type type;
	const char *driver;

	char *pci_address; /* only of a PCI function itself */
	const char *vendor, *device;
	char *acpi_index;
	int iommu_group;

	int numa_node;
	int pcie_width; /* the lanes of a PF's link as it was read; 0 or less if it does not say */
	const char *pcie_root;
	char *pci_path; /* from the root down: "pci0000:3a/0000:3a:00.0/0000:3b:00.2" */

	const char *pf_id; /* of a VF or scalable function; a VF passed into a VM has none */
	int index;         /* its number on the PF */
	int vf_count, vf_limit;

	/* In port order, without representors. Both lack what has moved to another namespace. */
	struct sysfs_netdev *netdevs;
	size_t netdev_count;
	struct sysfs_rdma *rdma;
	size_t rdma_count;
	bool switchdev;
	struct sysfs_representor *representors; /* of this host's functions */
	size_t representor_count;

	/* Of several ports, counted from 0, and of several RDMA devices: the one that stands for the device.
	 * A read leaves both 0, for its caller to choose. */
	int chosen_port;
	size_t chosen_rdma;

	bool brief;  /* See sysfs_device_read_brief(). */
	bool unsure; /* The gap is in something that selectors look at, and no earlier read fills it. */
	char *gap;   /* why a detail could not be read; NULL if all could */
};

/* Reads the device as it is now. Returns -ENOENT if it has gone, and another error if it cannot be read:
 * there is never a part of a device.
 *
 * Details are the exception, since some drivers fail on one for good: speeds, states, firmware, GUID,
 * partition key, model, NUMA node, ACPI index. One that fails is unknown, and gap says so. */
int sysfs_device_read(const char *root, const char *id, struct sysfs_device **ret, struct error *err);
/* The same, but a detail that fails stays as last has it. */
int sysfs_device_read_again(const char *root, const struct sysfs_device *last, struct sysfs_device **ret,
			    struct error *err);
/* As sysfs_device_read() at half the cost, for finding and changing it: without what only describes it (NUMA
 * node, ACPI index, representors, its links' state, speed, master and uppers, and of an RDMA device the
 * firmware and all that a port has but its number and link type). So it asks nothing of a NIC's firmware. */
int sysfs_device_read_brief(const char *root, const char *id, struct sysfs_device **ret, struct error *err);
/* The same without any RDMA device. */
int sysfs_device_read_links(const char *root, const char *id, struct sysfs_device **ret, struct error *err);
void sysfs_device_free(struct sysfs_device *device);
DEFINE_DROP(sysfs_device, struct sysfs_device, sysfs_device_free)

/* The link of a port, or NULL. */
const struct sysfs_netdev *sysfs_device_link_at(const struct sysfs_device *device, int port);

/* The link and the RDMA port of the chosen port, or else the first; NULL if it has none. */
const struct sysfs_netdev *sysfs_device_link(const struct sysfs_device *device);
const struct sysfs_rdma_port *sysfs_device_port(const struct sysfs_device *device);

/* The chosen RDMA device; NULL if it has none, or one that lacks its uverbs node. */
const struct sysfs_rdma *sysfs_device_usable_rdma(const struct sysfs_device *device);

/* The name of the driver, if the kernel refuses to move one of the device's RDMA devices to another
 * namespace; else NULL. */
const char *sysfs_device_rdma_fixed_by(const struct sysfs_device *device);

/* A scalable function whose link the kernel lists under the PF, with nothing to tell whose it is. */
bool sysfs_device_hides_link(const struct sysfs_device *device);

/* Bound to vfio or uio. */
bool sysfs_device_in_userspace(const struct sysfs_device *device);

/* A port or a VF that is only a part of the device in sysfs: its id has a '#'. */
bool sysfs_device_is_part(const struct sysfs_device *device);

/* The name that goes with an id. The caller frees it. */
char *sysfs_device_name(const char *id);

/* Looks, much more cheaply than a read, at what the kernel sends no event for: the state of RDMA ports, which
 * it brings up to date, the number of VFs that have no functions, and a uverbs node that was lacking. Returns
 * whether to read the device again. */
bool sysfs_device_poll(const char *root, struct sysfs_device *device);

/* Replaces all of a PF's VFs with count new ones. */
int sysfs_device_set_vf_count(const char *root, const struct sysfs_device *pf, int count, struct error *err);
