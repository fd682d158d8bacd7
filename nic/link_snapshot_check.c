/* link_snapshot_check(): what cannot be put back is not taken. */
#include <net/if_arp.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/link_use.h"
#include "netlink/qdisc.h"
#include "nic/link_snapshot.h"

static bool leaves_the_claim(const json_t *entry, const int *leaving, size_t count)
{
	const json_t *hop;
	size_t i;

	json_array_foreach(json_at(entry, "hops"), i, hop) {
		size_t k = 0;

		while (k < count && leaving[k] != json_int_at(hop, "index", 0))
			k++;
		if (json_at(hop, "index") && k == count)
			return true;
	}
	return false;
}

/* When one of its links leaves, the kernel deletes a whole multipath route, which only a claim that has all
 * of those links could put back. */
static int check_multipath(const json_t *routes, const int *leaving, size_t count, struct error *err)
{
	const json_t *route;
	size_t i;

	json_array_foreach(routes, i, route)
		if (leaves_the_claim(route, leaving, count))
			return error_set(err, -EBUSY,
					 "the host's multipath route to %s also runs over a link "
					 "outside this claim, and would be lost; claim all its links "
					 "together, or give each a route of its own",
					 json_text_at(route, "destination"));
	return 0;
}

static int check_routes(const json_t *routes, struct error *err)
{
	const json_t *route;
	size_t i;

	json_array_foreach(routes, i, route)
		if (json_at(route, "unsupported"))
			return error_set(
				err, -EBUSY,
				"the host's route to %s would be lost: it has %s, which cannot be put back",
				json_text_at(route, "destination"), json_text_at(route, "unsupported"));
	return 0;
}

/* All but the first may have to be added again, to get behind a route that returns. */
static int check_orders(const json_t *orders, struct error *err)
{
	const json_t *order, *route;
	size_t i, k;

	json_array_foreach(orders, i, order)
		json_array_foreach(order, k, route)
			if (k > 0 && json_at(route, "unsupported"))
				return error_set(
					err, -EBUSY,
					"the order of the host's routes to %s could not be put back, since "
					"one has %s; give them different metrics",
					json_text_at(route, "destination"),
					json_text_at(route, "unsupported"));
	return 0;
}

static int check_nexthops(const json_t *nexthops, const int *leaving, size_t count, struct error *err)
{
	const json_t *nexthop;
	size_t i;

	json_array_foreach(nexthops, i, nexthop) {
		if (json_at(nexthop, "unsupported"))
			return error_set(
				err, -EBUSY,
				"the host's nexthop %lld would be lost: it has %s, which cannot be put back",
				json_int_at(nexthop, "id", 0), json_text_at(nexthop, "unsupported"));
		if (leaves_the_claim(nexthop, leaving, count))
			return error_set(
				err, -EBUSY,
				"the host's nexthop group %lld also runs over a link outside this claim, and "
				"could be lost; claim all its links together",
				json_int_at(nexthop, "id", 0));
	}
	return 0;
}

static int check_link(const struct link_snapshot *snapshot, struct error *err)
{
	const char *port = json_text_at(snapshot->saved, "masterPort.unsupported");
	char upper[IFNAMSIZ] = "", qdisc[IFNAMSIZ] = "";
	struct link link = { .index = json_int_at(snapshot->saved, "link.index", 0),
			     .type = json_int_at(snapshot->saved, "link.type", ARPHRD_ETHER) };

	text_copy(link.name, sizeof(link.name), json_text_at(snapshot->saved, "link.name") ?: "");
	text_copy(link.mac, sizeof(link.mac), json_text_at(snapshot->saved, "link.mac") ?: "");

	int rc = qdisc_find_configured(snapshot->route, link.index, qdisc, err);
	if (rc == 0 && !snapshot->found_unused)
		rc = link_find_upper(snapshot->route, &link, upper, err);
	if (rc < 0)
		return rc;
	/* It would be deleted, or lose its routes and stay on the NIC, where it would hear the pod's traffic.
	 */
	if (*upper)
		return error_set(
			err, -EBUSY,
			"the host's link %s is on top of %s, and cannot be put back; delete it first", upper,
			link.name);
	if (*qdisc)
		return error_set(err, -EBUSY,
				 "the host's %s qdisc on %s would be lost, with its classes and filters; "
				 "delete it first",
				 qdisc, link.name);
	if (json_at(snapshot->saved, "link.xdp"))
		return error_set(err, -EBUSY,
				 "the host's XDP program on %s could not be put back if the pod removed it; "
				 "detach it first",
				 link.name);
	if (port)
		return error_set(
			err, -EBUSY,
			"%s is a port with %s, which cannot be put back; take it from its master first",
			link.name, port);
	return 0;
}

/* A master that has no kind was made by a driver. netvsc fetches its VF back from any other namespace. */
static int check_pairing(const struct link_snapshot *snapshot, struct error *err)
{
	int index = json_int_at(snapshot->saved, "link.master", 0);
	struct link master;

	if (!index || json_at(snapshot->saved, "masterPort"))
		return 0;

	int rc = link_get(snapshot->route, index, &master, err);
	if (rc < 0 || *master.kind)
		return rc;
	return error_set(
		err, -EBUSY,
		"%s cannot leave the host alone, since a driver has paired it with %s, as netvsc does "
		"on Azure; claim %s, which takes it along, or use attach: none for its RDMA device",
		json_text_at(snapshot->saved, "link.name"), master.name, master.name);
}

int link_snapshot_check(const struct link_snapshot *snapshot, const int *leaving, size_t count,
			struct error *err)
{
	const json_t *saved = snapshot->saved;
	int rc = check_pairing(snapshot, err);

	rc = rc ?: check_nexthops(json_at(saved, "nexthops"), leaving, count, err);
	rc = rc ?: check_multipath(json_at(saved, "routes"), leaving, count, err);
	rc = rc ?: check_routes(json_at(saved, "routes"), err);
	rc = rc ?: check_routes(json_at(saved, "nexthopRoutes"), err);
	rc = rc ?: check_routes(json_at(saved, "sourcedRoutes"), err);
	rc = rc ?: check_orders(json_at(saved, "routeOrders"), err);
	return rc ?: check_link(snapshot, err);
}
