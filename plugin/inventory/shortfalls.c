#include "plugin/inventory/shortfalls.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "plugin/inventory/policy.h"

/* Those that a pod has or could get when they are healthy. */
static int count_devices(const struct host *host, const struct group *group)
{
	int count = 0;

	for (const struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		const struct device *device = nic->listed;

		count += device && !device->withheld && !nic->health.vanished &&
			 text_equal(device->group, group->name);
	}
	return count;
}

/* Where no daemon sets PFs up, a group without any VF may yet get them from one. */
static bool awaits_vfs(const struct host *host, const struct group *group, int found)
{
	for (const struct host_device *pf = host->devices; pf && group->pf_num_vfs > 0; pf = pf->hh.next) {
		if (!pf->sysfs || pf->sysfs->type != SYSFS_PF)
			continue;

		AUTO(subject_clear) struct selector_subject subject = subject_of(host, pf);
		bool untried =
			pf->setup_due && !pf->setup_complaint && pf->sysfs->vf_count != group->pf_num_vfs;

		if ((host->live ? pf->changing || untried : untried && !found) &&
		    node_config_group_for_pf(host->config, &subject, host->labels) == group)
			return true;
	}
	return false;
}

bool shortfalls_update(struct host *host, bool *ret_waiting)
{
	struct shortfall *all = NULL;
	const struct group *group;
	size_t count = 0;
	bool changed = false;

	*ret_waiting = false;
	for (size_t i = 0; (group = node_config_group_at(host->config, i)); i++) {
		if (!group->expect.devices || !group_is_for_node(host->config, group, host->labels))
			continue;

		const struct shortfall *last =
			shortfall_find(host->shortfalls, host->shortfall_count, group->name);
		struct shortfall now = { .found = count_devices(host, group),
					 .expected = group->expect.devices };

		if (now.found >= now.expected) {
			if (last && host->live)
				log_info("group %s has its %d devices again", group->name, now.expected);
			continue;
		}
		if (awaits_vfs(host, group, now.found)) {
			*ret_waiting = true;
			if (last)
				*APPEND(all, count) = *last;
			continue;
		}
		text_copy(now.group, sizeof(now.group), group->name);
		*APPEND(all, count) = now;
		if (last && last->found == now.found && last->expected == now.expected)
			continue;
		changed = true;
		if (host->live)
			log_warn("group %s has %d of the %d devices that it expects", group->name, now.found,
				 now.expected);
	}
	changed |= count != host->shortfall_count;
	free(host->shortfalls);
	host->shortfalls = all;
	host->shortfall_count = count;
	return changed;
}
