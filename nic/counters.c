#include "nic/counters.h"

#include <fcntl.h>
#include <limits.h>

#include "base/text.h"
#include "netlink/link.h"
#include "netlink/statistics.h"
#include "nic/job.h"
#include "nic/rdma.h"
#include "sysfs/attr.h"

static int read_link(const struct job *job, struct rtnl_link_stats64 *ret, struct error *err)
{
	AUTO(drop_netns) struct netns *pod = NULL;
	json_auto_t *link = NULL;
	int index = (int)json_int_at(job->note, "index", 0), rc;

	if (job->way == WAY_NODES) {
		rc = job->owner && !job->vfio ? job_find_link(job, 0, &link, err) : -ENODEV;
		return rc < 0 ? rc : link_statistics(job->host->route, link_index(link), ret, err);
	}
	rc = job_open_pin(job, &pod, err);
	return rc == 0 && pod && index ? link_statistics(pod->route, index, ret, err) : -ENODEV;
}

static json_t *link_counters(const struct job *job)
{
	struct rtnl_link_stats64 now;
	struct error ignored;

	if (read_link(job, &now, &ignored) < 0)
		return NULL;
	return json_pack("{sf sf sf sf sf sf sf sf}", "rx_bytes", (double)now.rx_bytes, "tx_bytes",
			 (double)now.tx_bytes, "rx_packets", (double)now.rx_packets, "tx_packets",
			 (double)now.tx_packets, "rx_errors", (double)now.rx_errors, "tx_errors",
			 (double)now.tx_errors, "rx_dropped", (double)now.rx_dropped, "tx_dropped",
			 (double)now.tx_dropped);
}

static void add_folder(int port, const char *folder, json_t *counters)
{
	AUTO_FD int dir = attr_open(port, "%s", folder);
	AUTO(drop_names) char **names = attr_list(dir, ".", "");

	for (char **name = names; *name; name++) {
		AUTO_FREE char *text = attr_text(dir, *name);
		long long value;

		/* lifespan is a setting among the counters. */
		if (text && !text_equal(*name, "lifespan") &&
		    text_to_int(text, 10, 0, LLONG_MAX, &value) == 0)
			json_object_set_new(counters, *name, json_integer(value));
	}
}

static json_t *rdma_counters(const struct job *job)
{
	json_auto_t *devices = job->owner && !job->vfio ? nic_rdma_current(job) : NULL;
	json_t *ports = json_array();
	const json_t *item;
	size_t i;

	json_array_foreach(devices, i, item) {
		const char *name = json_text_at(item, "name") ?: "";
		int number = (int)json_int_at(item, "port", 1);
		AUTO_FD int mount = -1;
		AUTO_FREE char *root = nic_rdma_sysfs(job, name, &mount);
		AUTO_FD int port = attr_open(AT_FDCWD, "%s/class/infiniband/%s/ports/%d", root, name, number);
		json_t *counters = json_object();

		add_folder(port, "counters", counters);
		add_folder(port, "hw_counters", counters);
		json_array_append_new(
			ports, json_pack("{ss si so}", "device", name, "port", number, "counters", counters));
	}
	return ports;
}

json_t *nic_counters(const struct record *record, const struct record_device *device)
{
	AUTO(job_close) struct job job = job_of(record, device);
	struct error ignored;

	if (!record_is_of_this_boot(record) || job_open(&job, &ignored) < 0)
		return json_object();
	return json_pack("{so* so}", "link", link_counters(&job), "rdma", rdma_counters(&job));
}
