#include "plugin/inventory/lower_links.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"

/* The value of each member of shared_links, lower_links and claimed_links. */
struct lower_link {
	int index;                   /* 0 if netlink does not know it */
	char shared[LINK_NAME_SIZE]; /* the shared link at the top, which may be this one */
	char group[64];
	char holder[SYSFS_NAME_MAX +
		    1]; /* in claimed_links instead: the device at the top, if that is known */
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
			add_shared(&shared, link_table_resolve(host->links, group->share_parent),
				   group->name);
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

static void add_claimed(struct string_set *set, const struct link *link, const char *holder)
{
	struct lower_link lower = { .index = link->index };

	text_copy(lower.holder, sizeof(lower.holder), holder);
	add(set, link->name, lower);
}

/* The name of the device as which a claim has that virtual link to itself, or NULL. */
static const char *holder_of(const struct host *host, int index)
{
	STRING_SET_FOREACH(member, &host->stacked_holds) {
		if (index && ((const struct stacked_hold *)member->value)->link_index == index)
			return member->text;
	}
	return NULL;
}

static void add_if_held(const struct host *host, struct string_set *set, const struct link *link)
{
	AUTO_FREE char *id = xasprintf(SYSFS_NET "%s", link->name);
	AUTO_FREE char *name = sysfs_device_name(id);

	STRING_SET_FOREACH(member, &host->stacked_holds) {
		const struct stacked_hold *hold = member->value;

		if (hold->link_index
			    ? hold->link_index == link->index
			    : text_equal(member->text, name) ||
				      (*hold->parent &&
				       text_equal(link_table_resolve(host->links, hold->parent), link->name)))
			add_claimed(set, link, member->text);
	}
}

/* The held links that are on the host, and the links that those in pods sit on. Without its record nothing
 * says which pod a claim has, so the links of every pod count. */
static int find_claimed(struct host *host, struct string_set *set, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;

	if (!string_set_count(&host->stacked_holds))
		return 0;

	/* In this order, a link that leaves meanwhile is seen on one side at least. */
	int rc = link_list(host->route, &links, &count, err);

	rc = rc ?: host_guests(host, err);
	for (size_t i = 0; i < count; i++) {
		add_if_held(host, set, &links[i]);
		for (size_t j = 0; j < host->guest_count; j++) {
			if (host->guests[j].lower == links[i].index)
				add_claimed(set, &links[i], "");
		}
	}
	return rc ?: add_beneath(host, set, err);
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

/* Moves the members of now to kept. After a failure, the earlier ones stay too. */
static void replace(struct host *host, struct string_set *kept, struct string_set *now, bool failed)
{
	const char *name;

	for (struct host_device *nic = host->devices; nic; nic = nic->hh.next) {
		if (failed != host->lower_links_failed || find(now, nic, &name) || find(kept, nic, &name))
			host_make_dirty(host, nic);
	}
	STRING_SET_FOREACH(member, kept) {
		if (failed)
			add(now, member->text, *(struct lower_link *)member->value);
	}
	string_set_free_values(kept);
	*kept = string_set_take(now);
}

void lower_links_update(struct host *host)
{
	AUTO(string_set_free_values) struct string_set shared = find_shared(host);
	struct string_set lower = { 0 }, claimed = { 0 };
	struct error err;

	if (!host->lower_links_stale && same_links(&shared, &host->shared_links))
		return;
	STRING_SET_FOREACH(member, &shared)
		add(&lower, member->text, *(struct lower_link *)member->value);

	bool failed = add_beneath(host, &lower, &err) < 0 || find_claimed(host, &claimed, &err) < 0;

	if (failed && !host->lower_links_failed)
		log_warn("cannot tell which links lie beneath the shared and claimed ones, and will keep "
			 "trying: %s",
			 err.text);
	replace(host, &host->lower_links, &lower, failed);
	replace(host, &host->claimed_links, &claimed, failed);
	string_set_free_values(&host->shared_links);
	host->shared_links = string_set_take(&shared);
	host->lower_links_stale = false;
	host->lower_links_failed = failed;
}

static bool concerns(const struct string_set *set, const char *name, int master)
{
	STRING_SET_FOREACH(member, set) {
		if (master && ((const struct lower_link *)member->value)->index == master)
			return true;
	}
	return string_set_has(set, name);
}

void lower_links_touch(struct host *host, const char *name)
{
	struct link link = { 0 };

	link_table_get(host->links, name, &link);
	if (concerns(&host->lower_links, name, link.master) ||
	    concerns(&host->claimed_links, name, link.master) || holder_of(host, link.index))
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

char *lower_links_claim_reason(const struct host *host, const struct host_device *nic)
{
	const struct upper_hold *recorded = string_set_value(&host->upper_holds, nic->sysfs->name);
	const char *name = NULL;
	const struct lower_link *link = find(&host->claimed_links, nic, &name);
	const char *upper = recorded ? recorded->upper : link ? link->holder : NULL;

	if (!upper && host->lower_links_failed && string_set_count(&host->stacked_holds) &&
	    !string_set_count(&host->claimed_links))
		return xstrdup("may lie beneath a claimed link, which could not be examined");
	if (!upper || text_equal(upper, nic->sysfs->name))
		return NULL;
	return *upper ? xasprintf("lies beneath the link of %s, which a claim holds", upper)
		      : xstrdup("lies beneath a link in a pod");
}

char *lower_links_renamed_reason(const struct host *host, const struct host_device *nic)
{
	const struct sysfs_device *sysfs = nic->sysfs;
	const char *holder = sysfs->type == SYSFS_VIRTUAL && sysfs->netdev_count
				     ? holder_of(host, host_link(host, sysfs->netdevs).index)
				     : NULL;

	return holder && !text_equal(holder, sysfs->name)
		       ? xasprintf("is held by a claim under its earlier name, as %s", holder)
		       : NULL;
}
