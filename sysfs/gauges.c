#include "sysfs/gauges.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/path.h"
#include "base/text.h"
#include "sysfs/pci.h"
#include "sysfs/reader.h"

/* The ceilings follow from the widths that InfiniBand gives its PortCounters. */
const struct port_counter port_counters[] = {
	{ COUNTS_ERRORS, true, "counters/symbol_error", UINT16_MAX },
	{ COUNTS_ERRORS, true, "counters/port_rcv_errors", UINT16_MAX },
	{ COUNTS_ERRORS, true, "counters/link_error_recovery", UINT8_MAX },
	{ COUNTS_ERRORS, true, "counters/local_link_integrity_errors", 15 },
	{ COUNTS_ERRORS, true, "counters/excessive_buffer_overrun_errors", 15 },
	{ COUNTS_ERRORS, false, "statistics/rx_errors", 0 },
	{ COUNTS_ERRORS, false, "statistics/tx_errors", 0 },

	{ COUNTS_LINK_LOSSES, true, "counters/link_downed", UINT8_MAX },
	{ COUNTS_LINK_LOSSES, false, "carrier_down_count", 0 },

	{ COUNTS_CONGESTION, true, "counters/port_xmit_wait", UINT32_MAX },
	{ COUNTS_CONGESTION, true, "counters/port_xmit_discards", UINT16_MAX },
	{ COUNTS_CONGESTION, false, "statistics/rx_missed_errors", 0 },
	/* mlx5 */
	{ COUNTS_CONGESTION, true, "hw_counters/np_ecn_marked_roce_packets", 0 },
	{ COUNTS_CONGESTION, true, "hw_counters/np_cnp_sent", 0 },
	{ COUNTS_CONGESTION, true, "hw_counters/rp_cnp_handled", 0 },
	{ COUNTS_CONGESTION, true, "hw_counters/out_of_buffer", 0 },
	/* bnxt_re */
	{ COUNTS_CONGESTION, true, "hw_counters/rx_ecn_marked_pkts", 0 },
	{ COUNTS_CONGESTION, true, "hw_counters/tx_cnp_pkts", 0 },
	{ COUNTS_CONGESTION, true, "hw_counters/rx_cnp_pkts", 0 },
	/* irdma */
	{ COUNTS_CONGESTION, true, "hw_counters/RxECNMrkd", 0 },
	{ COUNTS_CONGESTION, true, "hw_counters/cnpSent", 0 },
	{ COUNTS_CONGESTION, true, "hw_counters/cnpHandled", 0 },
	{ 0 },
};

/* A software RDMA device has no port of its own to measure. */
static const struct sysfs_rdma *rdma_with(const struct sysfs_device *device, int port)
{
	const struct sysfs_rdma *rdma = device->rdma_count ? &device->rdma[device->chosen_rdma] : NULL;

	return rdma && !rdma->parent && (size_t)port < rdma->port_count ? rdma : NULL;
}

/* The only link of a function may have any port's number. */
const struct sysfs_netdev *gauge_netdev(const struct sysfs_device *device, int port)
{
	bool only = port == 0 && device->netdev_count == 1 && !rdma_with(device, 1);

	return only ? device->netdevs : sysfs_device_link_at(device, port);
}

int gauge_port_count(const struct sysfs_device *device)
{
	int count = 1;

	while (rdma_with(device, count) || (device->netdev_count > 1 && gauge_netdev(device, count)))
		count++;
	return count;
}

/* Below its function, where no other device can come to have its name. */
static struct sysfs_dir open_port(struct sysfs_reader *reader, const char *root,
				  const struct sysfs_device *device, int port, bool of_rdma)
{
	const struct sysfs_rdma *rdma = rdma_with(device, port);
	const struct sysfs_netdev *netdev = gauge_netdev(device, port);

	if (of_rdma && rdma)
		return reader_start(reader, "%s/%s/infiniband/%s/ports/%d", root,
				    device->type == SYSFS_VIRTUAL ? "class" : device->id, rdma->name,
				    port + 1);
	if (!of_rdma && netdev)
		return reader_start(reader, "%s/" SYSFS_NET "%s", root, netdev->name);
	return (struct sysfs_dir){ -1, reader };
}

int64_t gauge_counter(const char *root, const struct sysfs_device *device, int port,
		      const struct port_counter *counter)
{
	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR dir = open_port(&reader, root, device, port, counter->of_rdma);
	AUTO_FREE char *text = reader_text(dir, counter->path);
	long long value;

	if (reader.rc < 0)
		return COUNTER_UNREAD;
	return text && text_to_int(text, 10, 0, LLONG_MAX, &value) == 0 ? value : COUNTER_ABSENT;
}

/* Of "2.5 Gb/sec (1X SDR)" and "16.0 GT/s PCIe"; 0 for "Unknown". */
static int read_thousandths(struct sysfs_dir dir, const char *path)
{
	AUTO_FREE char *text = reader_text(dir, path);
	double number = text ? strtod(text, NULL) : 0;

	return number > 0 && number < 1e6 ? (int)(number * 1000) : 0;
}

int gauge_link_speed(const char *root, const char *name, int last)
{
	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR link = reader_start(&reader, "%s/" SYSFS_NET "%s", root, name);
	int speed = reader_number(link, "speed", 10);

	return reader.rc < 0 ? last : speed ?: -1;
}

/* For Ethernet, most RDMA drivers give the nearest of a few InfiniBand rates, which may be far too low. */
int gauge_port_speed(const char *root, const struct sysfs_device *device, int port, int last)
{
	const struct sysfs_rdma *rdma = rdma_with(device, port);
	const struct sysfs_netdev *netdev = gauge_netdev(device, port);
	bool infiniband = rdma && rdma->ports[port].link_type == SYSFS_LINK_INFINIBAND;

	if (netdev && !infiniband)
		return gauge_link_speed(root, netdev->name, last);
	if (!rdma || rdma->ports[port].active == 0 ||
	    !(infiniband || text_equal(device->driver, "mlx5_core")))
		return -1;

	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR dir = open_port(&reader, root, device, port, true);
	int speed = read_thousandths(dir, "rate");

	return reader.rc < 0 ? last : speed ?: -1;
}

/* A function with no link of its own has 0, and one that does not answer has all bits set. */
static int read_width(struct sysfs_dir function, const char *path)
{
	int width = reader_number(function, path, 10);

	return width > 0 && width <= 32 ? width : 0;
}

static int lesser_known(int own, int other)
{
	return other ? MIN(own, other) : own;
}

/* Returns whether the link above the function falls short. */
static bool read_link(struct sysfs_dir function, bool is_card, struct pcie_link *link)
{
	link->width = read_width(function, "current_link_width");
	link->full_width = read_width(function, "max_link_width");
	link->speed = read_thousandths(function, "current_link_speed");
	link->full_speed = read_thousandths(function, "max_link_speed");
	if (!link->width || (link->width >= link->full_width && link->speed >= link->full_speed))
		return false;

	link->slot_width = read_width(function, "../max_link_width");
	link->full_speed = lesser_known(link->full_speed, read_thousandths(function, "../max_link_speed"));
	if (!is_card)
		link->full_width = lesser_known(link->full_width, link->slot_width);
	return link->width < link->full_width || (link->speed && link->speed < link->full_speed);
}

void gauge_pcie(const char *root, const struct sysfs_device *device, struct pcie_link *link)
{
	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR card = reader_start(&reader, "%s/%s", root, device->id);
	AUTO_FREE char *power = reader_text(card, "power/runtime_status");
	AUTO_FREE char *path = xstrdup(device->pci_path);
	struct pcie_link found = { 0 };

	/* The link of a sleeping card may idle slower, and asking would wake it. */
	if (text_equal(power, "suspended"))
		return;
	/* Every second step up is inside a switch, and no link. */
	for (bool is_card = true; path && pci_routing_id(path_last(path)) >= 0; is_card = false) {
		AUTO_DIR function = reader_start(&reader, "%s/" SYSFS_PCI "%s", root, path_last(path));
		struct pcie_link here = { 0 };

		if (read_link(function, is_card, &here)) {
			found = here;
			text_copy(found.address, sizeof(found.address), path_last(path));
			break;
		}
		path_cut(path);
		if (!path_cut(path))
			break;
	}
	if (reader.rc == 0)
		*link = found;
}
