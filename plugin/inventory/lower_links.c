#include "plugin/inventory/lower_links.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"

/* The value of each member of shared_links and lower_links. */
struct lower_link {
	int index;             /* 0 if netlink does not know it */
	char shared[IFNAMSIZ]; /* the shared link at the top, which may be this one */
	char group[64];
};

static void add(struct string_set *set, const char *name, struct lower_link link)
{
	struct string_member *member = string_set_add(set, name);

	if (!member->value)
		*(struct lower_link *)(member->value = xcalloc(1, sizeof(link))) = link;
}

static void add_shared(struct string_set *set, const char *name, const char *group)
{
	struct lower_link link = { 0 };

	text_copy(link.shared, sizeof(link.shared), name);
	text_copy(link.group, sizeof(link.group), group);
	add(set, name, link);
}

/* The group that shares the device, or did when its holders got it; or NULL. */
static const char *sharing_group(const struct host_device *nic)
{
	if (nic->held)
		return nic->held->share_claims ? nic->held->group : NULL;
	return nic->group && nic->group->share_claims ? nic->group->name : NULL;
}

static struct string_set find_shared(const struct host *host)
{
	struct string_set shared = { 0 };
	const struct group *group;

	/* A group for other nodes names no link of this one. One for this node's labels is found by its
	 * devices. */
	for (size_t i = 0; (group = node_config_group_at(host->config, i)); i++) {
		if (group->share_parent && !group_needs_labels(host->config, group))
			add_shared(&shared, group->share_parent, group->name);
	}
	for (const struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		const char *name = sharing_group(nic);

		if (name && *nic->via.name)
			add_shared(&shared, nic->via.name, name);
		for (size_t i = 0; name && !*nic->via.name && nic->sysfs && i < nic->sysfs->netdev_count; i++)
			add_shared(&shared, nic->sysfs->netdevs[i].name, name);
	}
	return shared;
}

static bool same_links(const struct string_set *a, const struct string_set *b)
{
	STRING_SET_FOREACH(member, a) {
		const struct lower_link *one = member->value, *other = string_set_value(b, member->text);

		if (!other || !text_equal(one->group, other->group))
			return false;
	}
	return string_set_count(a) == string_set_count(b);
}

/* Adds what lies beneath the members, and so on down. Hardware has nothing beneath it, which saves the dump.
 */
static int add_beneath(const struct host *host, struct string_set *set, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;

	STRING_SET_FOREACH(member, set) {
		struct lower_link *upper = member->value;
		struct link link;

		if (!link_table_get(host->links, member->text, &link))
			continue;
		upper->index = link.index;

		int rc = *link.kind && !links ? link_list(host->route, &links, &count, err) : 0;

		if (rc < 0)
			return rc;
		for (size_t i = 0; i < count; i++) {
			if (links[i].master == link.index || links[i].index == link.lower)
				add(set, links[i].name, *upper);
		}
	}
	return 0;
}

/* The link of the device that is in the set, or that sysfs shows right beneath one that is. */
static const struct lower_link *find(const struct string_set *set, const struct host_device *nic,
				     const char **ret_name)
{
	for (size_t i = 0; nic->sysfs && i < nic->sysfs->netdev_count; i++) {
		const struct sysfs_netdev *netdev = &nic->sysfs->netdevs[i];
		const char *names[] = { netdev->name, netdev->master, netdev->upper };

		for (size_t n = 0; n < ARRAY_SIZE(names); n++) {
			const struct lower_link *link = names[n] ? string_set_value(set, names[n]) : NULL;

			if (link) {
				*ret_name = netdev->name;
				return link;
			}
		}
	}
	return NULL;
}

void lower_links_update(struct host *host)
{
	AUTO(string_set_free_values) struct string_set shared = find_shared(host);
	AUTO(string_set_free_values) struct string_set lower = { 0 };
	struct error err;
	const char *name;

	if (!host->lower_links_stale && same_links(&shared, &host->shared_links))
		return;
	STRING_SET_FOREACH(member, &shared)
		add(&lower, member->text, *(struct lower_link *)member->value);

	bool failed = add_beneath(host, &lower, &err) < 0;

	if (failed && !host->lower_links_failed)
		log_warn("cannot tell which links lie beneath the shared ones, and will keep trying: %s",
			 err.text);
	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (failed != host->lower_links_failed || find(&lower, nic, &name) ||
		    find(&host->lower_links, nic, &name))
			host_make_dirty(host, nic);
	}
	STRING_SET_FOREACH(member, &host->lower_links) {
		if (failed)
			add(&lower, member->text, *(struct lower_link *)member->value);
	}
	string_set_free_values(&host->shared_links);
	string_set_free_values(&host->lower_links);
	host->shared_links = string_set_take(&shared);
	host->lower_links = string_set_take(&lower);
	host->lower_links_stale = false;
	host->lower_links_failed = failed;
}

void lower_links_touch(struct host *host, const char *name)
{
	bool concerned = string_set_has(&host->lower_links, name);
	struct link link;

	if (!concerned && link_table_get(host->links, name, &link) && link.master) {
		STRING_SET_FOREACH(member, &host->lower_links)
			concerned |= ((const struct lower_link *)member->value)->index == link.master;
	}
	if (concerned)
		host->lower_links_stale = host->dirty = true;
}

char *lower_links_reason(const struct host *host, const struct host_device *nic)
{
	const char *name = NULL;
	const struct lower_link *link = find(&host->lower_links, nic, &name);

	if (!link)
		return NULL;
	if (!text_equal(name, link->shared))
		return xasprintf("carries the shared NICs of group %s: %s lies beneath %s", link->group, name,
				 link->shared);
	if (text_equal(sharing_group(nic), link->group))
		return NULL;
	return xasprintf("carries the shared NICs of group %s: %s is their parent", link->group, name);
}
