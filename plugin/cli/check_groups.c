/* The checks of what would be published: of all the devices, and of each group's. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cli/check.h"
#include "plugin/daemon/config_warnings.h"
#include "sysfs/gid_table.h"
#include "sysfs/pci.h"

/* So many devices have something in common, and this is what there is to say of the first. */
struct tally {
	size_t count;
	char *first;
};

struct census {
	size_t published;
	struct tally withheld, misfit, unhealthy, guidless, crowded, managers;
};

static void census_clear(struct census *census)
{
	struct tally *all[] = { &census->withheld, &census->misfit,  &census->unhealthy,
				&census->guidless, &census->crowded, &census->managers };

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		free(all[i]->first);
}

/* Does nothing for NULL. */
static void note(struct tally *tally, const struct device *device, const char *words)
{
	if (words && tally->count++ == 0)
		tally->first = xasprintf("%s: %s", device->name, words);
}

/* Those of the interface or of one of its VLANs, besides the link-local one. */
static int count_addresses(const json_t *link)
{
	const json_t *pool = json_at(link, "pool");

	return (int)(json_is_string(pool) + json_array_size(pool) +
		     json_array_size(json_at(link, "addresses"))) +
	       json_true_at(link, "dhcp") + json_true_at(link, "slaac");
}

/* NULL if every claim's link can have its GIDs. */
static char *lack_of_gids(const char *root, const struct group *group, const struct device *device)
{
	const json_t *interface = json_at(group->defaults, "interface"), *vlans = json_at(interface, "vlans");
	struct gid_table table;
	struct error err;

	if (!group->share_claims || !*device->facts.rdma_device ||
	    text_equal(group_share_mode(group), "none") ||
	    text_equal(json_text_at(group->defaults, "attach"), "none") || group_gives_no_verbs(group))
		return NULL;
	if (sysfs_gid_table(root, device->facts.rdma_device, device->facts.port + 1, &table, &err) < 0)
		return xasprintf("its GID table cannot be read: %s", err.text);

	int addresses = 1 + (count_addresses(interface) ?: 1);

	for (size_t i = 0; i < json_array_size(vlans); i++)
		addresses += 1 + count_addresses(json_array_get(vlans, i));

	int each = addresses * table.per_address, fit = (table.size - table.host) / each;

	if (!table.size || group->share_claims <= fit)
		return NULL;
	return xasprintf(
		"share.claims is %d, but only %d fit the GID table of %s, which has %d entries: the host "
		"has %d, and a pod takes %d for %d addresses with its link-local one",
		group->share_claims, fit, device->facts.rdma_device, table.size, table.host, each, addresses);
}

static bool manages_nvswitch(const char *root, const struct device *device)
{
	bool manages = false;
	struct error ignored;

	return device->facts.link_type == SYSFS_LINK_INFINIBAND && *device->facts.pci_address &&
	       !*device->facts.pf_pci_address &&
	       pci_manages_nvswitch(root, device->id, &manages, &ignored) == 0 && manages;
}

/* Of one group's devices, or with NULL of those that are in none. */
static struct census take_census(const char *root, const struct device_list *devices,
				 const struct group *group)
{
	struct census census = { 0 };

	for (size_t i = 0; i < devices->count; i++) {
		const struct device *device = devices->devices[i];

		if (!text_equal(device->group, group ? group->name : NULL))
			continue;
		note(&census.misfit, device, device->misfit);
		if (!group != !device->withheld && manages_nvswitch(root, device))
			note(&census.managers, device, "it manages an NVSwitch");
		note(&census.withheld, device, device->withheld);
		if (device->withheld)
			continue;

		AUTO_FREE char *lack = group ? lack_of_gids(root, group, device) : NULL;

		census.published++;
		note(&census.crowded, device, lack);
		note(&census.unhealthy, device, device->unhealthy);
		if (!device->held && device_known(device, "needsGuid"))
			note(&census.guidless, device, "it has no GUID");
	}
	return census;
}

static void warn_of(char **warnings, const struct tally *tally, const char *what)
{
	if (tally->count)
		text_append(warnings, "; ", "%zu %s (%s)", tally->count, what, tally->first);
}

/* What is wrong with some of the devices, or NULL. */
static char *warnings_of(const struct census *census)
{
	char *warnings = NULL;

	warn_of(&warnings, &census->misfit, "cannot work as the group says");
	warn_of(&warnings, &census->unhealthy, "unhealthy");
	warn_of(&warnings, &census->guidless,
		"only for claims that bring a GUID, unless a group sets pf.numVfs or the default vf.guid");
	warn_of(&warnings, &census->crowded, "short of GIDs");
	return warnings;
}

static void check_selection(struct findings *findings, const char *subject, const struct group *group,
			    const struct census *census)
{
	if (census->published)
		check_report(findings, VERDICT_OK, subject, "%zu to publish", census->published);
	else if (group->pf_num_vfs > 0)
		check_report(findings, VERDICT_UNKNOWN, subject,
			     "nothing to publish until the daemon has created its VFs; check again then");
	else if (census->withheld.count)
		check_report(
			findings, VERDICT_WARNING, subject,
			"nothing that it selects is published (%s); `nicdra list --all` gives each reason",
			census->withheld.first);
	else
		check_report(findings, VERDICT_WARNING, subject,
			     "selects nothing on this node, or only what an earlier group took; compare its "
			     "select with `nicdra list --all`");
}

/* In a group that expects something, any device that is missing or unhealthy is a problem. Returns whether
 * there is one. */
static bool check_expectations(struct findings *findings, const char *subject, const struct node_view *node,
			       const struct group *group, struct census *census)
{
	const struct expectations *expect = &group->expect;
	const struct shortfall *shortfall =
		shortfall_find(node->devices->shortfalls, node->devices->shortfall_count, group->name);
	size_t before = findings->count;

	if (shortfall)
		check_report(findings, VERDICT_PROBLEM, subject,
			     "it has %d of the %d devices that it expects; see `nicdra list --all`",
			     shortfall->found, shortfall->expected);
	if (census->unhealthy.count &&
	    (expect->devices || expectations_are_measured(expect) || expect->switch_name)) {
		check_report(findings, VERDICT_PROBLEM, subject, "%zu of %zu unhealthy (%s)",
			     census->unhealthy.count, census->published, census->unhealthy.first);
		census->unhealthy.count = 0;
	}
	return findings->count > before;
}

static void check_group(struct findings *findings, const struct node_view *node, const struct group *group)
{
	AUTO_FREE char *subject = xasprintf("group %s", group->name);
	AUTO(census_clear) struct census census = take_census(node->root, node->devices, group);
	bool selective = group_needs_labels(node->config, group);
	bool failed =
		(!selective || node->labels) && check_expectations(findings, subject, node, group, &census);
	AUTO_FREE char *warnings = warnings_of(&census);

	/* A group of nothing else is meant for them. */
	if (census.managers.count < census.published)
		warn_of(&warnings, &census.managers, "not for ordinary pods, and best left out of select");
	if (selective && !node->labels)
		check_report(findings, VERDICT_UNKNOWN, subject,
			     "it has a nodeSelector, and the node's labels are unknown here: %s",
			     node->unknown);
	else if (!group_is_for_node(node->config, group, node->labels))
		check_report(findings, VERDICT_OK, subject, "its nodeSelector leaves this node out");
	else if (warnings)
		check_report(findings, VERDICT_WARNING, subject, "%zu to publish; %s", census.published,
			     warnings);
	else if (!failed)
		check_selection(findings, subject, group, &census);
	if (config_warning_of(group))
		check_report(findings, VERDICT_WARNING, subject, "%s", config_warning_of(group));
}

static void check_all(struct findings *findings, const struct node_view *node)
{
	AUTO(census_clear) struct census ungrouped = take_census(node->root, node->devices, NULL);
	AUTO_FREE char *warnings = warnings_of(&ungrouped);
	AUTO_FREE char *text = NULL;
	size_t published = 0, cordoned = 0;

	for (size_t i = 0; i < node->devices->count; i++) {
		const struct device *device = node->devices->devices[i];

		published += !device->withheld;
		cordoned += !device->withheld && device->cordoned && !device->retired;
	}
	if (cordoned)
		text_append(&warnings, "; ", "the node's label nic.dra/cordon closes them to new claims");
	if (published)
		text = xasprintf("%zu of %zu to publish", published, node->devices->count);
	else
		text = xstrdup("none to publish; `nicdra list --all` says why");
	if (!node->labels && node_config_needs_labels(node->config))
		text_append(&text, ", ",
			    "leaving out the rules with a nodeSelector, since the node's labels are "
			    "unknown here (%s)",
			    node->unknown);
	warn_of(&text, &ungrouped.managers, "kept for the host");
	if (warnings)
		text_append(&text, "; ", "%s", warnings);
	check_report(findings, warnings || !published ? VERDICT_WARNING : VERDICT_OK, "devices", "%s", text);
}

void check_groups(struct findings *findings, const struct node_view *node)
{
	const struct group *group;

	check_all(findings, node);
	for (size_t i = 0; (group = node_config_group_at(node->config, i)); i++)
		check_group(findings, node, group);
}
