#include "nic/attach_verify.h"

#include <stdlib.h>

#include "nic/attach_lease.h"
#include "nic/path_check.h"
#include "nic/pod_lease.h"

/* A group's default may have come to a device that gives its pod no link. */
bool attach_verifies(const struct attach_item *item)
{
	return item->nic.settings->interface.verify && nic_mode_brings_link(item->nic.mode);
}

void attach_verdict_free(struct attach_verdict *verdict)
{
	if (verdict)
		path_check_free(verdict->paths);
	free(verdict);
}

static int add_link(struct path_check *paths, struct attach_item *item, const struct pod_setup *setup,
		    struct error *err)
{
	json_auto_t *addresses = NULL, *routes = NULL;

	if (item->lease && setup->link == item->addressed) {
		pod_lease_preview(&item->nic, setup->link, &item->lease->lease, &addresses, &routes);
	} else {
		addresses = ip_config_global_addresses(setup->config->entries[IP_ADDRESSES]);
		routes = json_incref(setup->config->entries[IP_ROUTES]);
	}

	const struct path_start start = {
		.owner = item,
		.link = setup->link,
		.addresses = addresses,
		.routes = routes,
		.is_fresh = item->nic.state.waiting,
		.is_child = item->nic.mode->link == LINK_CHILD && setup->link == &item->link,
	};
	return path_check_add(paths, &start, err);
}

static int add_item(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct path_check *paths = pass->verdict->paths;
	int rc = attach_read_links(pass, item, err);

	rc = rc ?: attach_require_up(item, err);
	rc = rc ?: add_link(paths, item, &item->setup, err);
	for (size_t i = 0; i < item->upper_count; i++)
		rc = rc ?: add_link(paths, item, &item->uppers[i].setup, err);
	return rc;
}

static void run_check(struct attach_pass *pass, __typeof__(path_check_addresses) check)
{
	struct attach_verdict *verdict = pass->verdict;

	verdict->rc = check(verdict->paths, &verdict->cause);
	if (verdict->rc < 0)
		verdict->failed = path_check_culprit(verdict->paths) ?: pass->items;
}

void attach_verify_before(struct attach_pass *pass)
{
	for (struct attach_item *item = pass->items; item < pass->items + pass->count; item++) {
		if (!attach_verifies(item))
			continue;
		if (!pass->verdict) {
			pass->verdict = xcalloc(1, sizeof(*pass->verdict));
			pass->verdict->paths = path_check_new(pass->host, pass->pod);
		}
		pass->verdict->rc = add_item(pass, item, &pass->verdict->cause);
		if (pass->verdict->rc < 0) {
			pass->verdict->failed = item;
			return;
		}
	}
	if (!pass->verdict)
		return;
	run_check(pass, path_check_addresses);

	const struct ip *taken = path_check_taken_address(pass->verdict->paths);
	if (taken)
		attach_lease_decline(path_check_culprit(pass->verdict->paths), taken);
}

int attach_verify_require(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	if (!pass->verdict || pass->verdict->failed != item)
		return 0;
	return error_set(err, pass->verdict->rc, "interface.verify: %s", pass->verdict->cause.text);
}

int attach_verify_release(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	return attach_verifies(item) && !pass->waits_again ? attach_address(pass, item, err) : 0;
}

bool attach_verify_goes_on(const struct attach_pass *pass)
{
	return pass->verdict && path_check_has_gateways(pass->verdict->paths);
}

void attach_verify_after(struct attach_pass *pass)
{
	if (attach_verify_goes_on(pass))
		run_check(pass, path_check_gateways);
}
