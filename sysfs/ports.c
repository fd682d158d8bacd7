#include "sysfs/ports.h"

#include <fnmatch.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/path.h"
#include "base/text.h"

int netdev_is_representor(struct sysfs_dir netdev)
{
	AUTO_FREE char *port = NULL;

	if (!reader_detail(netdev, "phys_port_name", &port))
		return -1;
	/* pf0vf1, pf0sf0, c1pf0vf1, or on a DPU pf0. An uplink is p0. */
	return port && (fnmatch("[pv]f[0-9]*", port, 0) == 0 || fnmatch("c[0-9]*pf[0-9]*", port, 0) == 0);
}

char *netdev_port_name(struct sysfs_dir netdev)
{
	int port = reader_number(netdev, "dev_port", 10);

	return reader_text(netdev, "phys_port_name") ?: xasprintf("p%d", port < 0 ? 0 : port);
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
}

static int compare_netdevs(const void *left, const void *right)
{
	const struct sysfs_netdev *a = left, *b = right;

	return a->port != b->port ? (a->port > b->port) - (a->port < b->port) : strverscmp(a->name, b->name);
}

void netdevs_add(struct sysfs_dir dir, const char *port_name, const struct sysfs_device *last,
		 struct sysfs_device *device)
{
	AUTO(drop_names) char **names = reader_list(dir, "net", "");

	for (char **name = names; *name; name++) {
		AUTO_DIR netdev = reader_open(dir, "net/%s", *name);
		AUTO_FREE char *port = port_name ? netdev_port_name(netdev) : NULL;
		int representor = netdev_is_representor(netdev);

		if (representor < 0) {
			device->unsure |= !last || last->unsure;
			representor = last && last->switchdev && !netdev_in(last, *name);
		}
		if (representor)
			device->switchdev = true;
		/* An IPoIB child is listed beside its parent, but is no port. */
		else if (netdev.fd >= 0 && text_equal(port, port_name) && !reader_exists(netdev, "parent"))
			netdev_add(netdev, *name, last, device);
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

int rdma_port_active(struct sysfs_dir port, int otherwise)
{
	enum { ACTIVE = 4, ACTIVE_DEFER = 5 };
	AUTO_FREE char *text = NULL;

	if (!reader_detail(port, "state", &text))
		return otherwise;

	int state = (int)leading_number(text);

	return state < 0 ? -1 : state == ACTIVE || state == ACTIVE_DEFER;
}

/* A port's GUID, which is not the node's, is the lower half of its first GID. */
static char *read_guid(struct sysfs_dir port, const char *otherwise)
{
	static const uint8_t unset[8];
	AUTO_FREE char *text = NULL;
	struct ip gid;

	if (!reader_detail(port, "gids/0", &text))
		return xstrdup(otherwise);
	if (!text || ip_parse(text, &gid) < 0 || ip_size(&gid) != 16 ||
	    memcmp(gid.bytes + 8, unset, sizeof(unset)) == 0)
		return NULL;
	return xstrdup(hwaddr_text(gid.bytes + 8, 8).text);
}

static int read_rate(struct sysfs_dir port, int otherwise)
{
	AUTO_FREE char *text = NULL;

	if (!reader_detail(port, "rate", &text))
		return otherwise;

	double gbps = leading_number(text);

	return gbps > 0 ? (int)(gbps * 1000) : -1;
}

/* Returns false if the partition key, which selectors look at, has never been read. */
static bool read_rdma_port(struct sysfs_dir dir, const struct sysfs_rdma_port *before,
			   struct sysfs_rdma_port *port)
{
	AUTO_FREE char *layer = reader_text(dir, "link_layer");

	port->active = rdma_port_active(dir, before->active);
	/* A port that is down reports a made-up rate. */
	port->speed_mbps = port->active != 0 ? read_rate(dir, before->speed_mbps) : -1;
	if (text_equal(layer, "Ethernet"))
		port->link_type = SYSFS_LINK_ETHERNET;
	if (!text_equal(layer, "InfiniBand"))
		return true;
	port->link_type = SYSFS_LINK_INFINIBAND;
	port->guid = read_guid(dir, before->guid);
	port->pkey = xstrdup(before->pkey);
	return reader_detail(dir, "pkeys/0", &port->pkey) || port->pkey;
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

	added->name = xstrdup(name);
	added->firmware = before ? xstrdup(before->firmware) : NULL;
	reader_detail(rdma, "fw_ver", &added->firmware);
	for (size_t i = 0;; i++) {
		AUTO_DIR dir = reader_open(rdma, "ports/%zu", i + 1);

		if (dir.fd < 0)
			break;

		struct sysfs_rdma_port *port = APPEND(added->ports, added->port_count);

		port->number = (int)i + 1;
		device->unsure |= !read_rdma_port(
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
