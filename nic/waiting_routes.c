#include "nic/waiting_routes.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "nic/host_route.h"
#include "nic/link_snapshot_parts.h"
#include "nic/route_order.h"
#include "state/record.h"

#define LOCK_WAIT 10000
#define FILE_LIMIT (64 << 20)

struct settlement {
	const struct link_snapshot *snapshot;
	int old_index, index; /* of the link that has returned */
	const char *path, *boot_id;
};

static int load(const struct settlement *work, json_t **ret, struct error *err)
{
	json_auto_t *file = NULL;
	int rc = json_read_file(work->path, FILE_LIMIT, 0, &file, err);

	if (rc == -EBADMSG)
		log_warn("not restored: the routes that waited for a link: %s", err->text);
	if (text_equal(json_text_at(file, "bootId"), work->boot_id))
		*ret = TAKE(file);
	else if (rc == 0 || rc == -EBADMSG)
		return file_remove(work->path, FILE_VOLATILE, err);
	return rc == -ENOENT ? 0 : rc;
}

static int save(const struct settlement *work, json_t *routes, json_t *orders, json_t *steps,
		struct error *err)
{
	if (!json_array_size(routes) && !json_array_size(orders) && !json_array_size(steps))
		return file_remove(work->path, FILE_VOLATILE, err);

	json_auto_t *file = json_pack("{s:s, s:O, s:O, s:O*}", "bootId", work->boot_id, "routes", routes,
				      "orders", orders, "steps", steps);

	return json_write_file(work->path, file, 0600, FILE_VOLATILE, err);
}

/* Whether the link's return can have brought something that the route needs. */
static bool concerns(const struct settlement *work, const json_t *route)
{
	json_auto_t *addresses = snapshot_addresses(work->snapshot);
	struct ip source, own;
	const json_t *item;
	size_t i;

	json_array_foreach(json_at(route, "hops"), i, item)
		if (json_int_at(item, "index", 0) == work->old_index)
			return true;
	json_array_foreach(addresses, i, item)
		if (ip_at(route, "source", &source) && ip_own_address(item, &own) &&
		    ip_compare(&source, &own) == 0)
			return true;
	json_array_foreach(json_at(work->snapshot->saved, "nexthops"), i, item)
		if (json_equal(json_at(item, "id"), json_at(route, "nexthop")))
			return true;
	return json_int_at(route, "index", 0) == work->old_index;
}

/* Appends to left those that cannot be added yet. */
static int add_routes(const struct settlement *work, const json_t *routes, json_t *left, struct error *err)
{
	json_auto_t *ordered = routes_in_order(routes);
	const json_t *item;
	size_t i;

	json_array_foreach(ordered, i, item) {
		json_auto_t *route = host_route_on(item, work->old_index, work->index);
		json_int_t left_by = json_int_at(item, "leftBy", 0);
		bool due = !left_by || (left_by != work->old_index && concerns(work, item));
		int rc = due ? host_route_add_sourced(work->snapshot->route, work->index, route, err) : 0;

		if (rc < 0 && !is_outdated(rc))
			return rc;
		if (rc < 0)
			log_warn("not restored, unless another link's return brings what it needs: %s",
				 err->text);
		if (due || left_by == work->old_index)
			json_object_set_new(route, "leftBy", json_integer(work->index));
		if ((rc < 0 || !due) && host_route_find(left, route) < 0)
			json_array_append(left, route);
	}
	return 0;
}

/* Appends each of orders to due or to left. */
static void sort_orders(const struct settlement *work, const json_t *orders, json_t *due, json_t *left)
{
	const json_t *order, *route;
	size_t i, k;

	json_array_foreach(orders, i, order) {
		json_t *copy = json_array();
		bool concerned = false;

		json_array_foreach(order, k, route) {
			concerned |= concerns(work, route);
			json_array_append_new(copy, host_route_on(route, work->old_index, work->index));
		}
		json_array_append_new(concerned ? due : left, copy);
	}
}

int waiting_routes_settle(const struct link_snapshot *snapshot, int index, const json_t *refused,
			  struct error *err)
{
	AUTO_FREE char *path = state_path(snapshot->state_dir, STATE_WAITING_ROUTES, NULL);
	struct settlement work = { snapshot, json_int_at(snapshot->saved, "link.index", index), index, path,
				   NULL };
	json_auto_t *file = NULL, *routes = json_array(), *orders = json_array(), *due = json_array();
	json_auto_t *steps = json_array();
	/* Of two links that return at once, the one that comes here second finds what the first has left. */
	AUTO_FD int lock = state_lock(snapshot->state_dir, LOCK_ROUTES, NULL, clock_now() + LOCK_WAIT, err);
	int rc = lock < 0 ? lock : record_boot_id(&work.boot_id, err);

	rc = rc ?: load(&work, &file, err);
	sort_orders(&work, json_at(file, "orders"), due, orders);
	sort_orders(&work, json_at(snapshot->saved, "routeOrders"), due, due);
	rc = rc ?: route_orders_repair(snapshot->route, json_at(file, "steps"), err);
	rc = rc ?: add_routes(&work, json_at(file, "routes"), routes, err);
	rc = rc ?: add_routes(&work, refused, routes, err);
	rc = rc ?: route_orders_plan(snapshot->route, due, steps, orders, err);
	if (rc == 0 && json_array_size(steps)) {
		/* All that is due stays in the file until it is done. */
		json_auto_t *all = json_copy(orders);

		json_array_extend(all, due);
		rc = save(&work, routes, all, steps, err);
		rc = rc ?: route_orders_apply(snapshot->route, steps, err);
	}
	if (rc == 0 && (file || json_array_size(steps) || json_array_size(routes) || json_array_size(orders)))
		rc = save(&work, routes, orders, NULL, err);
	return rc;
}
