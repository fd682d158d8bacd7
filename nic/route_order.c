#include "nic/route_order.h"

#include "base/json.h"
#include "base/log.h"
#include "nic/host_route.h"
#include "nic/link_snapshot_parts.h"

/* A text that equal routes share. */
static char *place_of(const json_t *route)
{
	return xasprintf("%s %s %lld %lld %lld", json_text_at(route, "destination") ?: "",
			 json_text_at(route, "from") ?: "", json_int_at(route, "table", 0),
			 json_int_at(route, "tos", 0), json_int_at(route, "metric", 0));
}

/* {place: order}, for the places of these routes. */
static int read_places(struct netlink *route, const json_t *routes, json_t **ret, struct error *err)
{
	json_auto_t *destinations = json_object(), *places = json_object(), *all = NULL;
	json_t *item;
	size_t i;

	json_array_foreach(routes, i, item) {
		AUTO_FREE char *place = place_of(item);

		json_object_set_new(destinations, json_text_at(item, "destination"), json_true());
		json_object_set_new(places, place, json_array());
	}

	int rc = json_array_size(routes) ? ip_list_routes_to(route, destinations, &all, err) : 0;

	json_array_foreach(all, i, item) {
		AUTO_FREE char *place = place_of(item);

		json_array_append(json_object_get(places, place), item);
	}
	*ret = TAKE(places);
	return rc;
}

int route_orders_read(struct netlink *route, const json_t *routes, json_t **ret, struct error *err)
{
	json_auto_t *places = NULL;
	int rc = read_places(route, routes, &places, err);
	const char *place;
	json_t *order;

	if (rc < 0)
		return rc;
	*ret = json_array();
	json_object_foreach(places, place, order)
		if (json_array_size(order) > 1)
			json_array_append(*ret, order);
	return 0;
}

/* Moves each route that is behind its successor to just before it, so that routes which the host has added
 * since keep their places. Returns whether all are there. */
static bool arrange(json_t *routes, const json_t *order)
{
	int successor = (int)json_array_size(routes);
	bool complete = true;

	for (size_t i = json_array_size(order); i-- > 0;) {
		int position = host_route_find_any_source(routes, json_array_get(order, i));

		if (position < 0) {
			complete = false;
		} else if (position <= successor) {
			successor = position;
		} else {
			json_array_insert(routes, successor, json_array_get(routes, position));
			json_array_remove(routes, position + 1);
		}
	}
	return complete;
}

/* IPv6 can add a route only at the back. So the longest start of wanted that is in order stays, and the rest
 * go to the back in turn. */
static void add_steps(json_t *steps, const json_t *now, const json_t *wanted)
{
	size_t staying = 0, i;
	json_t *route;

	json_array_foreach(now, i, route)
		staying += route == json_array_get(wanted, staying);
	if (staying == json_array_size(wanted))
		return;
	json_array_foreach(wanted, i, route) {
		if (i >= staying && json_at(route, "unsupported")) {
			log_warn("not restored: the order of the routes to %s, one of which has %s",
				 json_text_at(route, "destination"), json_text_at(route, "unsupported"));
			return;
		}
	}
	json_array_foreach(wanted, i, route) {
		json_object_set_new(route, "stays", json_boolean(i < staying));
		if (!json_at(route, "unsupported"))
			json_array_append(steps, route);
	}
}

int route_orders_plan(struct netlink *route, const json_t *orders, json_t *steps, json_t *incomplete,
		      struct error *err)
{
	json_auto_t *firsts = json_array(), *now = NULL, *wanted = json_object(), *seen = json_object();
	const char *key;
	json_t *order;
	size_t i;

	json_array_foreach(orders, i, order)
		json_array_append(firsts, json_array_get(order, 0));

	int rc = read_places(route, firsts, &now, err);
	if (rc < 0)
		return rc;
	json_object_foreach(now, key, order)
		json_object_set_new(wanted, key, json_copy(order));
	json_array_foreach(orders, i, order) {
		AUTO_FREE char *place = place_of(json_array_get(order, 0));
		AUTO_FREE char *text = json_dumps(order, JSON_COMPACT | JSON_SORT_KEYS);

		if (!arrange(json_object_get(wanted, place), order) && !json_object_get(seen, text))
			json_array_append(incomplete, order);
		json_object_set_new(seen, text, json_true());
	}
	json_object_foreach(now, key, order)
		add_steps(steps, order, json_object_get(wanted, key));
	return 0;
}

static int move_to_back(struct netlink *route, const json_t *entry, struct error *err)
{
	/* The kernel checks a route before it finds that it has it. So none goes that could not come back. */
	int rc = host_route_add(route, IP_HOST_ROUTES, 0, entry, err);

	rc = rc ?: ip_entry_remove(route, IP_HOST_ROUTES, 0, entry, err);
	return rc ?: host_route_add(route, IP_HOST_ROUTES, 0, entry, err);
}

int route_orders_apply(struct netlink *route, const json_t *steps, struct error *err)
{
	const json_t *step;
	size_t i;
	int rc = 0;

	json_array_foreach(steps, i, step)
		if (rc == 0 && !json_true_at(step, "stays"))
			rc = unless_outdated(move_to_back(route, step, err), err);
	/* A request to delete a route can hit an equal one that only has more attributes. */
	return rc ?: route_orders_repair(route, steps, err);
}

int route_orders_repair(struct netlink *route, const json_t *steps, struct error *err)
{
	const json_t *step;
	size_t i;
	int rc = 0;

	json_array_foreach(steps, i, step)
		rc = rc ?: unless_outdated(host_route_add(route, IP_HOST_ROUTES, 0, step, err), err);
	return rc;
}
