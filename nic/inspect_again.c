/* nic_inspect_again(). An image may take minutes to pull, and until the move the link is the host's. */
#include "base/json.h"
#include "base/text.h"
#include "netlink/ip.h"
#include "nic/find_link.h"
#include "nic/link_snapshot.h"

static bool has_address(const json_t *snapshot, const struct ip *wanted)
{
	const json_t *entry;
	struct ip own;
	size_t i;

	json_array_foreach(json_at(snapshot, "addresses"), i, entry)
		if (ip_own_address(entry, &own) && ip_compare(&own, wanted) == 0)
			return true;
	return false;
}

/* Such an entry may have gone with another claimed link's move, and not by the host's wish. */
static bool needs_another_link(const json_t *entry, const json_t *snapshot)
{
	struct ip source;

	return json_array_size(json_at(entry, "hops")) || json_at(entry, "index") ||
	       json_at(entry, "nexthop") ||
	       (ip_at(entry, "source", &source) && !has_address(snapshot, &source));
}

/* Whatever else of it has changed, the later reading is the true one. */
static bool has_successor(const json_t *entries, const json_t *entry)
{
	static const char *const keys[] = { "id", "address", "destination", "table", "metric" };
	const json_t *other;
	size_t i;

	json_array_foreach(entries, i, other) {
		bool same = true;

		for (size_t k = 0; k < ARRAY_SIZE(keys); k++) {
			const json_t *one = json_at(entry, keys[k]), *two = json_at(other, keys[k]);

			same &= one == two || json_equal(one, two);
		}
		if (same)
			return true;
	}
	return false;
}

/* Adds to now those of the earlier entries that nicdra itself may have made the kernel delete. Setting a MAC
 * takes some links down, which can cost any of them. */
static void keep_earlier(const struct claimed_nic *nic, json_t *now)
{
	static const char *const lists[] = { "addresses",       "routes",        "nexthops",
					     "nexthopRoutes",   "sourcedRoutes", "neighbors",
					     "slaacAddresses",  "routeOrders",   "advertisedAddresses",
					     "advertisedRoutes" };
	const json_t *earlier = nic->original->snapshot;
	bool new_mac = nic->settings->vf.mac || !text_equal(nic_prepared_mac(nic), nic->original->link.mac);
	json_t *entry;
	size_t i;

	for (size_t k = 0; k < ARRAY_SIZE(lists); k++) {
		json_auto_t *read = json_copy(json_at(now, lists[k]));

		json_array_foreach(json_at(earlier, lists[k]), i, entry)
			if ((new_mac || needs_another_link(entry, earlier)) && !has_successor(read, entry))
				json_array_append(json_ensure_array(now, lists[k]), entry);
	}
	if (new_mac)
		json_set_text(json_at(now, "link"), "mac", nic->original->link.mac);
}

static int take_again(const struct claimed_nic *nic, json_t *now, struct error *err)
{
	const struct link_snapshot snapshot = { .route = nic->host->route,
						.saved = now,
						.patience = nic->patience };
	AUTO_FREE int *leaving = NULL;
	size_t count = nic_leaving_links(nic->record, &leaving);
	struct link link;
	int rc = nic_await_link(nic, &link, err);

	rc = rc ?: link_snapshot_take(&snapshot, link.index, err);
	return rc ?: link_snapshot_check(&snapshot, leaving, count, err);
}

int nic_inspect_again(struct record *record, const struct record_device *device, struct patience *patience,
		      struct error *err)
{
	struct nic_original *original = &record->devices[device - record->devices].original;
	AUTO(drop_netns) struct netns *host = NULL;
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);

	/* Any other link is checked to be unused. A new GUID has made the link anew, and left it bare. */
	if (!device->take_from_host || nic.mode->link != LINK_MOVED || device->settings.vf.guid)
		return 0;

	int rc = nic_load_state(&nic, err);
	if (rc < 0 || nic.state.begun)
		return rc;

	json_auto_t *now = json_object();
	rc = netns_open(NULL, &host, err);
	nic.host = host;
	nic.patience = patience;
	rc = rc ?: take_again(&nic, now, err);
	if (rc < 0)
		return rc;
	keep_earlier(&nic, now);
	json_decref(original->snapshot);
	original->snapshot = TAKE(now);
	nic_original_read_link(original);
	return record_save(record, FILE_DURABLE, err);
}
