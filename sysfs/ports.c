#include "sysfs/ports.h"

#include <fnmatch.h>
#include <net/if_arp.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "sysfs/attr.h"

bool netdev_is_representor(int netdev)
{
	AUTO_FREE char *port = attr_text(netdev, "phys_port_name");

	/* pf0vf1, pf0sf0, c1pf0vf1, or on a DPU pf0. An uplink is p0. */
	return port && (fnmatch("[pv]f[0-9]*", port, 0) == 0 || fnmatch("c[0-9]*pf[0-9]*", port, 0) == 0);
}

char *netdev_port_name(int netdev)
{
	int port = attr_number(netdev, "dev_port", 10);

	return attr_text(netdev, "phys_port_name") ?: xasprintf("p%d", port < 0 ? 0 : port);
}

static char *read_upper(int netdev, const char *master)
{
	AUTO(drop_names) char **links = attr_list(netdev, ".", "upper_");
	const char *first = NULL;

	for (char **link = links; *link; link++) {
		const char *name = *link + strlen("upper_");

		if (!text_equal(name, master) && (!first || strcmp(name, first) < 0))
			first = name;
	}
	return xstrdup(first);
}

void netdev_add(int netdev, const char *name, struct sysfs_device *device)
{
	if (strlen(name) >= IFNAMSIZ)
		return;

	struct sysfs_netdev *added = APPEND(device->netdevs, device->netdev_count);
	int type = attr_number(netdev, "type", 10);

	text_copy(added->name, sizeof(added->name), name);
	added->port = attr_number(netdev, "dev_port", 10);
	if (type == ARPHRD_ETHER || type == ARPHRD_INFINIBAND)
		added->link_type = type == ARPHRD_ETHER ? SYSFS_LINK_ETHERNET : SYSFS_LINK_INFINIBAND;
	added->mtu = attr_number(netdev, "mtu", 10);
	added->carrier = added->speed_mbps = -1;
	if (device->brief)
		return;

	int flags = attr_number(netdev, "flags", 16);

	added->up = flags < 0 || flags & IFF_UP; /* Not knowing is no sign that it is down. */
	added->carrier = added->up ? attr_number(netdev, "carrier", 10) : -1;
	/* Asking for the speed can cost a firmware call, and a VF's is its PF's. */
	added->speed_mbps = device->pf_id ? -1 : attr_number(netdev, "speed", 10) ?: -1;
	added->bond = attr_exists(netdev, "bonding");
	added->master = attr_link_name(netdev, "master");
	added->upper = read_upper(netdev, added->master);
}

static int compare_netdevs(const void *left, const void *right)
{
	const struct sysfs_netdev *a = left, *b = right;

	return a->port != b->port ? (a->port > b->port) - (a->port < b->port) : strverscmp(a->name, b->name);
}

void netdevs_add(int dir, const char *port_name, struct sysfs_device *device)
{
	AUTO(drop_names) char **names = attr_list(dir, "net", "");

	for (char **name = names; *name; name++) {
		AUTO_FD int netdev = attr_open(dir, "net/%s", *name);
		AUTO_FREE char *port = port_name ? netdev_port_name(netdev) : NULL;

		if (netdev_is_representor(netdev))
			device->switchdev = true;
		/* An IPoIB child is listed beside its parent, but is no port. */
		else if (netdev >= 0 && text_equal(port, port_name) && !attr_exists(netdev, "parent"))
			netdev_add(netdev, *name, device);
	}
	if (device->netdev_count)
		qsort(device->netdevs, device->netdev_count, sizeof(*device->netdevs), compare_netdevs);
}

/* Files such as "4: ACTIVE" and "2.5 Gb/sec (1X SDR)" start with a number. */
static double leading_number(int dir, const char *file)
{
	AUTO_FREE char *text = attr_text(dir, file);
	double number = text ? strtod(text, NULL) : 0;

	return number > 0 && number < 1e6 ? number : -1;
}

int rdma_port_active(int port)
{
	enum { ACTIVE = 4, ACTIVE_DEFER = 5 };
	int state = (int)leading_number(port, "state");

	return state < 0 ? -1 : state == ACTIVE || state == ACTIVE_DEFER;
}

/* A port's GUID, which is not the node's, is the lower half of its first GID. */
static char *read_guid(int port)
{
	static const uint8_t unset[8];
	AUTO_FREE char *text = attr_text(port, "gids/0");
	struct ip gid;

	if (!text || ip_parse(text, &gid) < 0 || ip_size(&gid) != 16 ||
	    memcmp(gid.bytes + 8, unset, sizeof(unset)) == 0)
		return NULL;
	return xstrdup(hwaddr_text(gid.bytes + 8, 8).text);
}

static void read_rdma_port(int dir, struct sysfs_rdma_port *port)
{
	AUTO_FREE char *layer = attr_text(dir, "link_layer");
	double rate = leading_number(dir, "rate");

	port->active = rdma_port_active(dir);
	/* A port that is down reports a made-up rate. */
	port->speed_mbps = rate > 0 && port->active != 0 ? (int)(rate * 1000) : -1;
	if (text_equal(layer, "Ethernet"))
		port->link_type = SYSFS_LINK_ETHERNET;
	if (text_equal(layer, "InfiniBand")) {
		port->link_type = SYSFS_LINK_INFINIBAND;
		port->guid = read_guid(dir);
		port->pkey = attr_text(dir, "pkeys/0");
	}
}

static const char *read_protocol(int dir, const struct sysfs_rdma *rdma)
{
	enum { CHANNEL_ADAPTER = 1, RNIC = 4 };
	int node_type = (int)leading_number(dir, "node_type");

	if (node_type == RNIC)
		return "iwarp";
	if (node_type > CHANNEL_ADAPTER || !rdma->port_count || !rdma->ports[0].link_type)
		return NULL;
	return rdma->ports[0].link_type == SYSFS_LINK_INFINIBAND ? "ib" : "roce";
}

char *rdma_parent(int rdma)
{
	char *parent = attr_text(rdma, "parent");

	/* Soft-iWARP has no such file, and names its netdev only in its GID table. */
	return parent || attr_exists(rdma, "device") ? parent : attr_text(rdma, "ports/1/gid_attrs/ndevs/0");
}

static int compare_rdma(const void *a, const void *b)
{
	return strverscmp(((const struct sysfs_rdma *)a)->name, ((const struct sysfs_rdma *)b)->name);
}

void rdma_add(int rdma, const char *name, struct sysfs_device *device)
{
	struct sysfs_rdma *added = APPEND(device->rdma, device->rdma_count);

	added->name = xstrdup(name);
	added->firmware = attr_text(rdma, "fw_ver");
	for (int number = 1;; number++) {
		AUTO_FD int dir = attr_open(rdma, "ports/%d", number);

		if (dir < 0)
			break;

		struct sysfs_rdma_port *port = APPEND(added->ports, added->port_count);

		port->number = number;
		read_rdma_port(dir, port);
	}
	added->protocol = read_protocol(rdma, added);
}

static void sort_rdma_from(struct sysfs_device *device, size_t first)
{
	if (device->rdma_count > first)
		qsort(device->rdma + first, device->rdma_count - first, sizeof(*device->rdma), compare_rdma);
}

void rdmas_add(int dir, struct sysfs_device *device)
{
	AUTO(drop_names) char **names = attr_list(dir, "infiniband", "");

	for (char **name = names; *name; name++) {
		AUTO_FD int rdma = attr_open(dir, "infiniband/%s", *name);

		if (rdma < 0)
			continue;
		rdma_add(rdma, *name, device);
		/* Older kernels put software devices here too. */
		device->rdma[device->rdma_count - 1].parent = attr_text(rdma, "parent");
	}
	sort_rdma_from(device, 0);
}

void rdmas_add_software(int root, struct sysfs_device *device)
{
	AUTO(drop_names) char **names = attr_list(root, "devices/virtual/infiniband", "");
	size_t first = device->rdma_count;

	for (char **name = names; *name; name++) {
		AUTO_FD int rdma = attr_open(root, "devices/virtual/infiniband/%s", *name);
		AUTO_FREE char *parent = rdma_parent(rdma);

		for (size_t i = 0; parent && i < device->netdev_count; i++) {
			if (text_equal(device->netdevs[i].name, parent)) {
				rdma_add(rdma, *name, device);
				device->rdma[device->rdma_count - 1].parent = TAKE(parent);
			}
		}
	}
	sort_rdma_from(device, first);
}
