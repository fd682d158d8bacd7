#include "netlink/link_use.h"

#include <dirent.h>
#include <net/if_arp.h>
#include <stdio.h>

#include "base/text.h"
#include "netlink/link_files.h"
#include "netlink/link_signs.h"

struct link_use link_use_from(unsigned signs, const char *master, const char *upper)
{
	static const char *const reasons[SIGN_KIND_COUNT] = {
		[SIGN_DEFAULT_ROUTE] = "has a default route",
		[SIGN_GLOBAL_ADDRESS] = "has a global address",
		[SIGN_ROUTE] = "has a route",
		[SIGN_NEXTHOP] = "has a nexthop object",
	};
	struct link_use use = { .used = signs || master || upper };

	if (signs)
		text_copy(use.reason, sizeof(use.reason), reasons[__builtin_ctz(signs)]);
	else if (master)
		snprintf(use.reason, sizeof(use.reason), "has the master %s", master);
	else if (upper)
		snprintf(use.reason, sizeof(use.reason), "has the link %s on top of it", upper);
	return use;
}

/* Netlink finds the links on top of one only by listing them all. /sys can rule them out at once, if it shows
 * this very link and not another namespace's. It does not show IPoIB children. */
static bool surely_bare(const struct link *link)
{
	AUTO_FD int folder = link->type == ARPHRD_ETHER ? link_folder_in_sys(link) : -1;
	_Alignas(struct dirent64) char entries[4096];
	ssize_t size = -1;

	while (folder >= 0 && (size = getdents64(folder, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
			if (text_starts_with(entries + at + offsetof(struct dirent64, d_name), "upper_"))
				return false;
		}
	}
	return size == 0;
}

int link_find_upper(struct netlink *route, const struct link *link, char ret[IFNAMSIZ], struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;
	int rc = surely_bare(link) ? 0 : link_list(route, &links, &count, err);

	*ret = '\0';
	for (size_t i = 0; i < count && !*ret; i++) {
		if (links[i].lower == link->index)
			text_copy(ret, IFNAMSIZ, links[i].name);
	}
	return rc < 0 ? error_wrap(err, rc, "list the host's links") : 0;
}

struct link_inquiry {
	struct link link;
	unsigned signs;
};

static void note_sign(const struct link_sign *sign, void *context)
{
	struct link_inquiry *inquiry = context;

	if (sign->index == inquiry->link.index)
		inquiry->signs |= SIGN_BIT(sign->kind);
}

int link_use_get(struct netlink *route, const char *ifname, struct link_use *ret, struct error *err)
{
	struct link_inquiry inquiry = { 0 };
	struct link master = { 0 };
	char upper[IFNAMSIZ] = "";
	int rc = link_get_named(route, ifname, &inquiry.link, err);

	rc = rc ?: link_signs_dump(route, inquiry.link.index, SIGNS_ALL, note_sign, &inquiry, err);
	if (rc == 0 && !inquiry.signs && inquiry.link.master) {
		rc = link_get(route, inquiry.link.master, &master, err);
		/* To the caller, -ENODEV says that the link itself is gone. */
		if (rc == -ENODEV)
			rc = -EAGAIN;
	} else if (rc == 0 && !inquiry.signs) {
		rc = link_find_upper(route, &inquiry.link, upper, err);
	}
	if (rc < 0)
		return error_wrap(err, rc, "find out whether the host uses %s", ifname);

	*ret = link_use_from(inquiry.signs, master.index ? master.name : NULL, *upper ? upper : NULL);
	return 0;
}
