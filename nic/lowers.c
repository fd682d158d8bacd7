/* nic_find_lowers(). The index of owners gets these, so that of two prepares at once only one has a link or
 * what lies beneath it. From then on plugin/inventory/lower_links.c follows the links as they change. */
#include "base/text.h"
#include "nic/find_link.h"
#include "sysfs/scan.h"

#define DEPTH_MAX 8 /* the kernel's limit on stacked links */

struct lower_search {
	const struct record *record;
	struct record_device *device;
	struct link *links; /* all of the host's */
	size_t link_count;
};

static bool is_known(const struct lower_search *search, const char *name)
{
	for (size_t i = 0; i < search->record->device_count; i++)
		if (!search->record->devices[i].admin && text_equal(search->record->devices[i].name, name))
			return true;
	for (size_t i = 0; i < search->device->lower_count; i++)
		if (text_equal(search->device->lowers[i].name, name))
			return true;
	return false;
}

static int add_owner(const struct lower_search *search, const struct link *link, struct error *err)
{
	AUTO_FREE char *class_path = xasprintf(SYSFS_NET "%s", link->name);
	AUTO_FREE char *id = NULL;
	int rc = sysfs_find_owner(search->record->host.sysfs_root, class_path, &id, err);
	AUTO_FREE char *name = id ? sysfs_device_name(id) : NULL;

	if (name && !is_known(search, name))
		APPEND(search->device->lowers, search->device->lower_count)->name = TAKE(name);
	return rc;
}

static bool is_beneath(const struct link *link, const struct link *upper)
{
	return link->index == upper->lower || link->master == upper->index;
}

static int descend(const struct lower_search *search, const struct link *link, int depth, struct error *err)
{
	int rc = add_owner(search, link, err);

	for (size_t i = 0; rc == 0 && depth < DEPTH_MAX && i < search->link_count; i++)
		if (is_beneath(&search->links[i], link))
			rc = descend(search, &search->links[i], depth + 1, err);
	return rc;
}

static int find_lowers(const struct record *record, struct record_device *device, struct error *err)
{
	struct lower_search search = { .record = record, .device = device };
	AUTO(drop_netns) struct netns *host = NULL;
	int rc = netns_open(NULL, &host, err);
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, host);
	struct link top;

	rc = rc ?: nic_find_parent(&nic, &top, err);
	if (rc < 0) /* nic_inspect() refuses a device that needs a link and has none. */
		return rc == -ENODEV || rc == -ENOENT ? 0 : rc;
	rc = link_list(host->route, &search.links, &search.link_count, err);

	AUTO_FREE struct link *links = search.links;
	return rc ?: descend(&search, &top, 0, err);
}

int nic_find_lowers(struct record *record, struct error *err)
{
	for (size_t i = 0; i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];
		/* A function's own link has nothing beneath it. */
		bool stacked =
			!device->admin && (device->share_parent || device->facts.type == SYSFS_VIRTUAL);
		int rc = stacked ? find_lowers(record, device, err) : 0;

		if (rc < 0)
			return error_wrap(err, rc, "device %s", device->offer);
	}
	return 0;
}
