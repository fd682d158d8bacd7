/* The state and the use of every link in a namespace: loaded at once, then kept up to date from events. */
#pragma once

#include "netlink/link.h"
#include "netlink/link_use.h"

struct link_table;

/* The table borrows route, a NETLINK_ROUTE socket. */
int link_table_load(struct netlink *route, struct link_table **ret, struct error *err);
void link_table_free(struct link_table *table);
DEFINE_DROP(link_table, struct link_table, link_table_free)

/* Takes in an rtnetlink event, and calls touched with the name of each link that it bears on. */
typedef void link_touched_fn(void *context, const char *name);
void link_table_update(struct link_table *table, struct nlmsghdr *event, link_touched_fn *touched,
		       void *context);

/* Asks the kernel about a link that the table lacks. Sysfs shows a new name well before its event is sent. */
void link_table_expect(struct link_table *table, const char *name, link_touched_fn *touched, void *context);

/* False if there is no such link. To stay small, the table keeps only index, name, kind, type, up, carrier,
 * mtu, max_mtu, master and lower; the other members are zero. */
bool link_table_get(const struct link_table *table, const char *name, struct link *ret);
bool link_table_get_at(const struct link_table *table, int index, struct link *ret);

/* Of the links on top of one, the first by name whose kind is wanted, or with NULL of any kind. */
typedef bool link_kind_fn(const char *kind, const void *context);
bool link_table_find_upper(const struct link_table *table, int index, link_kind_fn *wanted,
			   const void *context, struct link *ret);

/* A link's alternative names, ending in NULL; and the name of the link that has an alternative name, or else
 * the argument. Both are borrowed until the table changes. */
const char *const *link_table_alt_names(const struct link_table *table, const char *name);
const char *link_table_resolve(const struct link_table *table, const char *name);

/* The kernel sends no event when the alternative names of a link change while it is down. This asks about
 * such a link, and keeps the last answer if it fails. */
int link_table_reread_alt_names(struct link_table *table, const char *name, struct error *err);

/* True while a failed read has left an answer of link_table_use() in doubt. That call then gives the last
 * answer, or "used" if it has none, and reads again each time: call it again soon. */
bool link_table_in_doubt(const struct link_table *table);

/* As link_use_get(), but it asks the kernel only about a link that may have ceased to be used. A link that
 * does not exist is not used. */
struct link_use link_table_use(struct link_table *table, const char *name);
