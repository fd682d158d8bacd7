#include "sysfs/ports.h"

#include <fnmatch.h>
#include <limits.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/address.h"
#include "base/path.h"
#include "base/string_set.h"
#include "base/text.h"
#include "sysfs/guids.h"

/* pf0vf1, pf0sf0, c1pf0vf1, sfc's p0pf0vf1, or on a DPU pf0. An uplink is p0. */
static bool names_representor(const char *port)
{
	return port && (fnmatch("[pv]f[0-9]*", port, 0) == 0 || fnmatch("[cp][0-9]*pf[0-9]*", port, 0) == 0);
}

int netdev_is_representor(struct sysfs_dir netdev)
{
	AUTO_FREE char *port = NULL;

	return reader_detail(netdev, "phys_port_name", &port) ? names_representor(port) : -1;
}

char *netdev_port_name(struct sysfs_dir netdev)
{
	int port = reader_number(netdev, "dev_port", 10);

	return reader_text(netdev, "phys_port_name") ?: xasprintf("p%d", port < 0 ? 0 : port);
}

const char *netdevs_first_port_id(struct sysfs_dir dir, const char *folder)
{
	AUTO(drop_names) char **names = reader_list(dir, "net", "");
	AUTO_FREE char *first = NULL;

	for (char **name = names; *name; name++) {
		AUTO_DIR netdev = reader_open(dir, "net/%s", *name);
		AUTO_FREE char *port = netdev_port_name(netdev);

		if (netdev_is_representor(netdev) != 1 && (!first || strverscmp(port, first) < 0)) {
			free(first);
			first = TAKE(port);
		}
	}

	AUTO_FREE char *id = first ? xasprintf("%s#%s", folder, first) : NULL;

	return string_intern(id);
}

static char *read_upper(struct sysfs_dir netdev, const char *master)
{
	AUTO(drop_names) char **links = reader_list(netdev, ".", "upper_");
	const char *first = NULL;

	for (char **link = links; *link; link++) {
		const char *name = *link + strlen("upper_");

		if (!text_equal(name, master) && (!first || strcmp(name, first) < 0))
			first = name;
	}
	return xstrdup(first);
}

static const struct sysfs_netdev *netdev_in(const struct sysfs_device *device, const char *name)
{
	for (size_t i = 0; device && i < device->netdev_count; i++) {
		if (text_equal(device->netdevs[i].name, name))
			return &device->netdevs[i];
	}
	return NULL;
}

void netdev_add(struct sysfs_dir netdev, const char *name, const struct sysfs_device *last,
		struct sysfs_device *device)
{
	static const struct sysfs_netdev unknown = { .mtu = -1, .speed_mbps = -1, .up = true, .carrier = -1 };

	if (strlen(name) >= IFNAMSIZ)
		return;

	const struct sysfs_netdev *before = netdev_in(last, name) ?: &unknown;
	struct sysfs_netdev *added = APPEND(device->netdevs, device->netdev_count);
	int type = reader_number(netdev, "type", 10);

	text_copy(added->name, sizeof(added->name), name);
	added->port = reader_number(netdev, "dev_port", 10);
	if (type == ARPHRD_ETHER || type == ARPHRD_INFINIBAND)
		added->link_type = type == ARPHRD_ETHER ? SYSFS_LINK_ETHERNET : SYSFS_LINK_INFINIBAND;
	added->carrier = added->speed_mbps = -1;
	if (device->brief) {
		added->mtu = reader_number(netdev, "mtu", 10); /* A claim's is checked against it. */
		return;
	}

	int flags = before->up ? IFF_UP : 0, carrier = before->carrier, speed = before->speed_mbps;

	added->mtu = before->mtu;
	reader_detail_number(netdev, "mtu", 10, &added->mtu);
	reader_detail_number(netdev, "flags", 16, &flags);
	added->up = flags < 0 || flags & IFF_UP; /* Not knowing is no sign that it is down. */
	if (added->up) {
		reader_detail_number(netdev, "carrier", 10, &carrier);
		added->carrier = carrier;
	}
	/* Asking for the speed can cost a firmware call, and a VF's is its PF's. */
	if (!device->pf_id) {
		reader_detail_number(netdev, "speed", 10, &speed);
		added->speed_mbps = speed ?: -1;
	}
	added->bond = reader_exists(netdev, "bonding");
	added->master = reader_link_name(netdev, "master");
	added->upper = read_upper(netdev, added->master);

	AUTO_FREE char *master_driver =
		added->master ? reader_link_name(netdev, "master/device/driver") : NULL;
	AUTO_FREE char *mode = type == ARPHRD_INFINIBAND ? reader_text(netdev, "mode") : NULL;

	added->netvsc = text_equal(master_driver, "hv_netvsc");
	added->connected = text_equal(mode, "connected");
}

static int compare_netdevs(const void *left, const void *right)
{
	const struct sysfs_netdev *a = left, *b = right;

	return a->port != b->port ? (a->port > b->port) - (a->port < b->port) : strverscmp(a->name, b->name);
}

static const struct sysfs_representor *representor_in(const struct sysfs_device *device, const char *name)
{
	for (size_t i = 0; device && i < device->representor_count; i++) {
		if (text_equal(device->representors[i].name, name))
			return &device->representors[i];
	}
	return NULL;
}

/* port is NULL if it could not be read. One that starts with a controller is of another host's function. */
static void representor_add(struct sysfs_dir net, const char *name, const char *port,
			    const struct sysfs_device *last, struct sysfs_device *device)
{
	const struct sysfs_representor *before = port ? NULL : representor_in(last, name);
	const char *function = port && *port != 'c' ? strpbrk(port, "vs") : NULL;
	long long index = -1;

	if (before)
		*APPEND(device->representors, device->representor_count) = *before;
	if (!function || function[1] != 'f' || text_to_int(function + 2, 10, 0, INT_MAX, &index) < 0)
		return;

	struct sysfs_representor *added = APPEND(device->representors, device->representor_count);
	AUTO_FREE char *path = xasprintf("%s/flags", name);
	int flags = -1;

	text_copy(added->name, sizeof(added->name), name);
	added->type = *function == 'v' ? SYSFS_VF : SYSFS_SF;
	added->index = (int)index;
	reader_detail_number(net, path, 16, &flags);
	added->up = flags < 0 || flags & IFF_UP;
}

struct listed_link {
	const char *name;
	bool nameless; /* It has no port name. */
};

void netdevs_add(struct sysfs_dir dir, const char *port_name, const struct sysfs_device *last,
		 struct sysfs_device *device)
{
	AUTO_DIR net = reader_open(dir, "net");
	AUTO(drop_names) char **names = reader_list(net, ".", "");
	AUTO_FREE struct listed_link *links = NULL;
	size_t count = 0;
	bool has_sfs = false, has_uplink = false;

	for (char **name = names; *name; name++) {
		AUTO_FREE char *path = xasprintf("%s/phys_port_name", *name);
		AUTO_FREE char *port = NULL;
		bool read = reader_detail(net, path, &port);

		device->unsure |= !read && (!last || last->unsure);
		if (read ? !names_representor(port) : !last || !last->switchdev || netdev_in(last, *name)) {
			*APPEND(links, count) = (struct listed_link){ *name, read && !port };
			has_uplink |= !read || port;
			continue;
		}
		device->switchdev = true;
		has_sfs |= port && strstr(port, "sf");
		if (!device->brief)
			representor_add(net, *name, port, last, device);
	}
	for (size_t i = 0; i < count; i++) {
		/* ice lists the links of its scalable functions here too. */
		if (links[i].nameless && has_sfs && has_uplink)
			continue;

		AUTO_DIR netdev = reader_open(net, "%s", links[i].name);
		AUTO_FREE char *port = port_name ? netdev_port_name(netdev) : NULL;

		/* Older kernels list an IPoIB child beside its parent, but it is no port. */
		if (netdev.fd >= 0 && text_equal(port, port_name) && !reader_exists(netdev, "parent"))
			netdev_add(netdev, links[i].name, last, device);
	}
	if (device->netdev_count)
		qsort(device->netdevs, device->netdev_count, sizeof(*device->netdevs), compare_netdevs);
}

/* Files such as "4: ACTIVE" and "2.5 Gb/sec (1X SDR)" start with a number. */
static double leading_number(const char *text)
{
	double number = text ? strtod(text, NULL) : 0;

	return number > 0 && number < 1e6 ? number : -1;
}

bool rdma_port_read_state(struct sysfs_dir dir, struct sysfs_rdma_port *port)
{
	enum { INIT = 2, ARMED, ACTIVE, ACTIVE_DEFER };
	const struct sysfs_rdma_port before = *port;
	AUTO_FREE char *text = NULL;

	if (!reader_detail(dir, "state", &text))
		return false;

	int state = (int)leading_number(text);

	port->active = state < 0 ? -1 : state == ACTIVE || state == ACTIVE_DEFER;
	port->awaits_manager = port->link_type == SYSFS_LINK_INFINIBAND && (state == INIT || state == ARMED);
	return port->active != before.active || port->awaits_manager != before.awaits_manager;
}

int rdma_port_active(struct sysfs_dir dir, int otherwise)
{
	struct sysfs_rdma_port port = { .active = otherwise };

	rdma_port_read_state(dir, &port);
	return port.active;
}

/* A port's GUID, which is not the node's, is the lower half of its first GID. */
static void read_guid(struct sysfs_dir dir, const struct sysfs_rdma_port *before,
		      struct sysfs_rdma_port *port)
{
	AUTO_FREE char *text = NULL;
	struct ip gid;

	if (!reader_detail(dir, "gids/0", &text)) {
		port->guid = xstrdup(before->guid);
		port->lacks_guid = before->lacks_guid;
	}
	if (!text || ip_parse(text, &gid) < 0 || ip_size(&gid) != 16)
		return;

	struct address_text guid = hwaddr_text(gid.bytes + 8, 8);

	port->lacks_guid = guid_is_unset(guid.text);
	port->guid = port->lacks_guid ? NULL : xstrdup(guid.text);
}

static int read_rate(struct sysfs_dir port, int otherwise)
{
	AUTO_FREE char *text = NULL;

	if (!reader_detail(port, "rate", &text))
		return otherwise;

	double gbps = leading_number(text);

	return gbps > 0 ? (int)(gbps * 1000) : -1;
}

static enum sysfs_link_type read_link_layer(struct sysfs_dir port)
{
	AUTO_FREE char *layer = reader_text(port, "link_layer");

	if (text_equal(layer, "Ethernet"))
		return SYSFS_LINK_ETHERNET;
	return text_equal(layer, "InfiniBand") ? SYSFS_LINK_INFINIBAND : SYSFS_LINK_UNKNOWN;
}

/* The state and the rate each cost a call to the firmware. Returns false if the partition key, which
 * selectors look at, has never been read. */
static bool describe_port(struct sysfs_dir dir, const struct sysfs_rdma_port *before,
			  struct sysfs_rdma_port *port)
{
	port->active = before->active;
	port->awaits_manager = before->awaits_manager;
	rdma_port_read_state(dir, port);
	/* A port that is down reports a made-up rate. */
	port->speed_mbps = port->active != 0 ? read_rate(dir, before->speed_mbps) : -1;
	if (port->link_type != SYSFS_LINK_INFINIBAND)
		return true;
	read_guid(dir, before, port);
	port->pkey = xstrdup(before->pkey);
	return reader_detail(dir, "pkeys/0", &port->pkey) || port->pkey;
}

/* In switchdev mode an mlx5 PF has a port for each function that it could have, also while it has none. Such
 * a port only repeats the state of its representor. */
static bool has_vports(struct sysfs_dir rdma, const struct sysfs_device *device)
{
	enum { MOST_SOCKETS = 4 };
	size_t real = MAX(device->netdev_count, device->switchdev ? 1 : MOST_SOCKETS);
	AUTO_FREE char *next = xasprintf("ports/%zu", real + 1);

	return reader_exists(rdma, next);
}

static const char *read_protocol(struct sysfs_dir dir, const struct sysfs_rdma *rdma)
{
	enum { CHANNEL_ADAPTER = 1, RNIC = 4 };
	AUTO_FREE char *text = reader_text(dir, "node_type");
	int node_type = (int)leading_number(text);

	if (node_type == RNIC)
		return "iwarp";
	if (node_type > CHANNEL_ADAPTER || !rdma->port_count || !rdma->ports[0].link_type)
		return NULL;
	return rdma->ports[0].link_type == SYSFS_LINK_INFINIBAND ? "ib" : "roce";
}

char *rdma_parent(struct sysfs_dir rdma)
{
	char *parent = reader_text(rdma, "parent");

	/* Soft-iWARP has no such file, and names its netdev only in its GID table. */
	return parent || reader_exists(rdma, "device") ? parent
						       : reader_text(rdma, "ports/1/gid_attrs/ndevs/0");
}

static int compare_rdma(const void *a, const void *b)
{
	return strverscmp(((const struct sysfs_rdma *)a)->name, ((const struct sysfs_rdma *)b)->name);
}

/* A device's only RDMA device is the same one under any name. */
static const struct sysfs_rdma *rdma_in(const struct sysfs_device *device, const char *name)
{
	for (size_t i = 0; device && i < device->rdma_count; i++) {
		if (device->rdma_count == 1 || text_equal(device->rdma[i].name, name))
			return &device->rdma[i];
	}
	return NULL;
}

void rdma_add(struct sysfs_dir rdma, const char *name, const struct sysfs_device *last,
	      struct sysfs_device *device)
{
	static const struct sysfs_rdma_port unknown = { .active = -1, .speed_mbps = -1 };
	const struct sysfs_rdma *before = rdma_in(last, name);
	struct sysfs_rdma *added = APPEND(device->rdma, device->rdma_count);
	struct stat status;

	added->name = xstrdup(name);
	if (!device->brief) {
		added->instance = fstat(rdma.fd, &status) == 0 ? status.st_ino : 0;
		added->firmware = before ? xstrdup(before->firmware) : NULL;
		reader_detail(rdma, "fw_ver", &added->firmware);
	}
	for (size_t i = 0; !added->has_vports; i++) {
		AUTO_DIR dir = reader_open(rdma, "ports/%zu", i + 1);

		if (dir.fd < 0)
			break;

		struct sysfs_rdma_port *port = APPEND(added->ports, added->port_count);

		*port = unknown;
		port->number = (int)i + 1;
		port->link_type = read_link_layer(dir);
		added->has_vports = i == 0 && device->type == SYSFS_PF &&
				    port->link_type == SYSFS_LINK_ETHERNET && has_vports(rdma, device);
		if (!device->brief && !added->has_vports)
			device->unsure |= !describe_port(
				dir, before && i < before->port_count ? &before->ports[i] : &unknown, port);
	}
	added->protocol = read_protocol(rdma, added);
}

static void sort_rdma_from(struct sysfs_device *device, size_t first)
{
	if (device->rdma_count > first)
		qsort(device->rdma + first, device->rdma_count - first, sizeof(*device->rdma), compare_rdma);
}

void rdmas_add(struct sysfs_dir dir, const struct sysfs_device *last, struct sysfs_device *device)
{
	AUTO(drop_names) char **names = reader_list(dir, "infiniband", "");

	for (char **name = names; *name; name++) {
		AUTO_DIR rdma = reader_open(dir, "infiniband/%s", *name);

		if (rdma.fd < 0)
			continue;
		rdma_add(rdma, *name, last, device);
		/* Older kernels put software devices here too. */
		device->rdma[device->rdma_count - 1].parent = reader_text(rdma, "parent");
	}
	sort_rdma_from(device, 0);
}

void rdmas_add_software(struct sysfs_dir root, const struct sysfs_device *last, struct sysfs_device *device)
{
	AUTO(drop_names) char **names = reader_list(root, "devices/virtual/infiniband", "");
	size_t first = device->rdma_count;

	for (char **name = names; *name; name++) {
		AUTO_DIR rdma = reader_open(root, "devices/virtual/infiniband/%s", *name);
		AUTO_FREE char *parent = rdma_parent(rdma);

		for (size_t i = 0; parent && i < device->netdev_count; i++) {
			if (text_equal(device->netdevs[i].name, parent)) {
				rdma_add(rdma, *name, last, device);
				device->rdma[device->rdma_count - 1].parent = TAKE(parent);
			}
		}
	}
	sort_rdma_from(device, first);
}

bool rdma_lacks_uverbs(struct sysfs_dir root, const char *name)
{
	AUTO_DIR rdma = reader_open(root, SYSFS_RDMA "%s", name);
	bool has_function = reader_exists(rdma, "device");
	/* A function lists its own nodes. Only a software device's must be sought among all the host's. */
	AUTO_DIR nodes = reader_exists(rdma, "device/infiniband_verbs")
				 ? reader_open(rdma, "device/infiniband_verbs")
				 : reader_open(root, "class/infiniband_verbs");
	AUTO(drop_names) char **names = reader_list(nodes, ".", "uverbs");

	for (char **node = names; *node; node++) {
		AUTO_FREE char *path = xasprintf("%s/ibdev", *node);
		AUTO_FREE char *owner = reader_text(nodes, path);

		if (text_equal(owner, name))
			return false;
	}

	AUTO_FREE char *parent = rdma_parent(rdma);

	/* A partial copy of sysfs, with no ports or with this class alone, says nothing of nodes. */
	return reader_exists(rdma, "ports") && (nodes.fd >= 0 || has_function || parent);
}
