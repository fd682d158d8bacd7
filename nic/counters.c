#include "nic/counters.h"

#include <limits.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/statistics.h"
#include "nic/find_link.h"
#include "nic/rdma.h"
#include "sysfs/reader.h"

static int read_link(const struct claimed_nic *nic, struct rtnl_link_stats64 *ret, struct error *err)
{
	AUTO(drop_netns) struct netns *pod = NULL;
	struct link link;
	int rc;

	if (nic->mode->link == LINK_NOT_GIVEN) {
		rc = nic->mode->owns && !nic->mode->binds_vfio ? nic_find_link(nic, &link, err) : -ENODEV;
		return rc ?: link_statistics(nic->host->route, link.index, ret, err);
	}
	rc = nic_open_pin(nic, &pod, err);
	return rc == 0 && pod && nic->state.index ? link_statistics(pod->route, nic->state.index, ret, err)
						  : -ENODEV;
}

static json_t *link_counters(const struct claimed_nic *nic)
{
	struct rtnl_link_stats64 now = { 0 };
	struct error ignored;

	if (read_link(nic, &now, &ignored) < 0)
		return NULL;
	return json_pack("{sf sf sf sf sf sf sf sf}", "rx_bytes", (double)now.rx_bytes, "tx_bytes",
			 (double)now.tx_bytes, "rx_packets", (double)now.rx_packets, "tx_packets",
			 (double)now.tx_packets, "rx_errors", (double)now.rx_errors, "tx_errors",
			 (double)now.tx_errors, "rx_dropped", (double)now.rx_dropped, "tx_dropped",
			 (double)now.tx_dropped);
}

static void add_folder(struct sysfs_dir port, const char *folder, json_t *counters)
{
	AUTO_DIR dir = reader_open(port, "%s", folder);
	AUTO(drop_names) char **names = reader_list(dir, ".", "");

	for (char **name = names; *name; name++) {
		AUTO_FREE char *text = reader_text(dir, *name);
		long long value;

		/* lifespan is a setting among the counters. */
		if (text && !text_equal(*name, "lifespan") &&
		    text_to_int(text, 10, 0, LLONG_MAX, &value) == 0)
			json_object_set_new(counters, *name, json_integer(value));
	}
}

static json_t *port_counters(const struct found_rdma *found)
{
	const char *name = found->entry.name;
	int number = found->entry.port ?: 1;
	struct error ignored;
	struct sysfs_reader reader = { .err = &ignored };
	AUTO_DIR port =
		reader_start(&reader, "%s/" SYSFS_RDMA "%s/ports/%d", found->sysfs_root, name, number);
	json_t *counters = json_object();

	add_folder(port, "counters", counters);
	add_folder(port, "hw_counters", counters);
	return json_pack("{so si so}", "device", json_text(name), "port", number, "counters", counters);
}

static json_t *rdma_counters(const struct claimed_nic *nic)
{
	AUTO(nic_rdma_clear) struct nic_rdma rdma = NIC_RDMA_EMPTY;
	json_t *ports = json_array();
	struct error ignored;

	if (nic->mode->owns && !nic->mode->binds_vfio)
		nic_rdma_find_given(nic, &rdma, &ignored);
	for (size_t i = 0; i < rdma.count; i++)
		if (rdma.devices[i].sysfs_root)
			json_array_append_new(ports, port_counters(&rdma.devices[i]));
	return ports;
}

json_t *nic_counters(const struct record *record, const struct record_device *device)
{
	AUTO(drop_netns) struct netns *host = NULL;
	struct error ignored;

	if (!record_is_of_this_boot(record) || netns_open(NULL, &host, &ignored) < 0)
		return json_object();

	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, host);
	if (nic_load_state(&nic, &ignored) < 0)
		return json_object();
	return json_pack("{so* so}", "link", link_counters(&nic), "rdma", rdma_counters(&nic));
}
