#include "plugin/inventory/port_metrics.h"

#include "base/metrics.h"
#include "base/path.h"
#include "base/string_set.h"
#include "base/text.h"
#include "sysfs/gauges.h"

#define PORT_LABELS                                                                                          \
	{                                                                                                    \
		"device", "port", "ifname", "group", "counter"                                               \
	}

static const struct metric families[] = {
	[COUNTS_ERRORS] = { "nicdra_port_errors_total", "counter",
			    "A port's errors, under the kernel's names.", PORT_LABELS },
	[COUNTS_CONGESTION] = { "nicdra_port_congestion_total", "counter",
				"A port's signs of congestion, under the kernel's names.", PORT_LABELS },
	[COUNTS_LINK_LOSSES] = { "nicdra_port_link_losses_total", "counter",
				 "How often a port has lost its link.", PORT_LABELS },
};

/* A PF, or a device that has none. */
struct port_owner {
	struct sysfs_device *sysfs;
	const struct device *listed; /* or NULL */
	const char *group;           /* of the first published device on it that has one */
};

/* Adds a struct port_owner under the id of each. */
static void find_owners(const char *root, const struct device_list *list, struct string_set *owners)
{
	for (size_t i = 0; list && i < list->count; i++) {
		const struct device *device = list->devices[i];
		const char *pf = device->facts.pf_pci_address;
		struct error ignored;

		if (device->withheld)
			continue;

		AUTO_FREE char *id = *pf ? xasprintf(SYSFS_PCI "%s", pf) : xstrdup(device->id);
		struct string_member *member = string_set_add(owners, id);
		struct port_owner *owner = member->value;

		if (!owner) {
			member->value = owner = xcalloc(1, sizeof(*owner));
			if (sysfs_device_read_brief(root, id, &owner->sysfs, &ignored) == 0)
				owner->listed = device_list_find(list, owner->sysfs->name);
		}
		owner->group = owner->group ?: device->group;
	}
}

/* A link that is in a pod keeps the name that it had on the host, so that its series go on. */
static const char *ifname_of(const struct port_owner *owner, int port)
{
	const struct sysfs_netdev *netdev = gauge_netdev(owner->sysfs, port);

	if (netdev)
		return netdev->name;
	return owner->listed && owner->listed->facts.port == port ? owner->listed->facts.ifname : NULL;
}

static void print_port(FILE *out, const char *root, const struct port_owner *owner, int port,
		       enum counter_kind kind)
{
	AUTO_FREE char *number = xasprintf("%d", port + 1);

	for (const struct port_counter *counter = port_counters; counter->path; counter++) {
		int64_t value = counter->kind == kind ? gauge_counter(root, owner->sysfs, port, counter) : -1;

		if (value >= 0)
			metrics_print_sample(out, &families[kind],
					     LABELS(owner->sysfs->name, number, ifname_of(owner, port),
						    owner->group, path_last(counter->path)),
					     (double)value);
	}
}

void port_metrics_print(FILE *out, const char *sysfs_root, const struct device_list *list)
{
	AUTO(string_set_free_values) struct string_set owners = { 0 };

	find_owners(sysfs_root, list, &owners);
	for (enum counter_kind kind = 0; kind < ARRAY_SIZE(families); kind++) {
		metrics_print_heading(out, &families[kind]);
		STRING_SET_FOREACH(member, &owners) {
			const struct port_owner *owner = member->value;

			for (int port = 0; owner->sysfs && port < gauge_port_count(owner->sysfs); port++)
				print_port(out, sysfs_root, owner, port, kind);
		}
	}
	STRING_SET_FOREACH(member, &owners)
		sysfs_device_free(((struct port_owner *)member->value)->sysfs);
}
