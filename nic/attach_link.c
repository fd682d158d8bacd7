/* Phase 4 of a pass: the links get all that their claims say. */
#include <limits.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/attach_verify.h"
#include "nic/pod_link.h"
#include "nic/pod_mend.h"
#include "nic/pod_routes.h"
#include "settings/layers.h"

/* A new MAC makes the kernel delete the link's GIDs and add them again, and nothing tells when it has. */
#define GID_REBUILD 250

static void replace_text(char **text, const char *value)
{
	free(*text);
	*text = value && *value ? xstrdup(value) : NULL;
}

/* A bond or VLAN that was made again has another index, and with that other tables. */
static bool is_for_a_deleted_link(const struct attach_item *item, const json_t *rule)
{
	json_int_t index = json_int_at(rule, "table", 0) -
			   (json_at(rule, "forPrimary") ? POD_ROUTES_TABLE_BASE : IP_CONFIG_TABLE_BASE);
	struct error ignored;
	struct link link;

	return item->upper_count && index > 0 && index <= INT_MAX &&
	       link_get(item->nic.pod->route, (int)index, &link, &ignored) == -ENODEV;
}

int attach_note_rules(struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	json_auto_t *wanted = json_copy(item->config.entries[IP_RULES]);
	json_auto_t *rules = json_array(), *stale = json_array();
	json_t *rule;
	size_t i;

	for (i = 0; i < item->upper_count; i++)
		json_array_extend(wanted, item->uppers[i].config.entries[IP_RULES]);
	json_array_foreach(nic->state.rules, i, rule)
		json_array_append(!json_array_has(wanted, rule) && is_for_a_deleted_link(item, rule) ? stale
												     : rules,
				  rule);
	json_array_foreach(wanted, i, rule)
		if (!json_array_has(rules, rule))
			json_array_append(rules, rule);

	int rc = pod_link_remove_rules(stale, nic->pod, err);
	if (rc < 0)
		return rc;
	json_decref(nic->state.rules);
	nic->state.rules = TAKE(rules);
	return nic_save_state(nic, err);
}

void attach_note_link(struct attach_item *item)
{
	struct attach_state *state = &item->nic.state;

	state->index = item->link.index;
	free(state->kind);
	state->kind = xstrdup(item->link.kind);
	replace_text(&state->seen.mac, item->link.mac);
}

int attach_plan_link(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;

	(void)pass;
	item->before = item->link;
	if (!nic_mode_brings_link(nic->mode))
		return 0;
	if (item->bond)
		item->port = layers_port(nic->settings);
	item->config =
		ip_config_make(item->bond ? &item->port : nic->settings, nic->original, item->link.index);
	item->setup = (struct pod_setup){ nic, &item->config, &item->link,
					  .name_field = layers_name(nic->settings, 0).field,
					  .mending = item->task == TASK_MEND };

	int rc = pod_routes_plan(nic, &item->config, err);
	if (item->setup.mending) {
		rc = rc ?: pod_mend_clear_way(&item->setup, &item->link, err);
		item->before = item->link;
	} else {
		attach_note_link(item);
	}
	return rc ?: attach_note_rules(item, err);
}

int attach_raise_link(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	if (item->raised || !item->setup.nic)
		return 0;

	int rc = pod_setup_raise(&item->setup, err);
	item->raised = rc == 0;
	if (rc != -EAGAIN)
		return rc;
	/* The next try goes on from where this one got. */
	rc = link_get(pass->pod->route, item->link.index, &item->link, err);
	return rc ?: -EAGAIN;
}

int attach_read_links(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	int rc = item->link.index ? link_get(pass->pod->route, item->link.index, &item->link, err) : 0;

	for (struct upper_link *upper = item->uppers; upper < item->uppers + item->upper_count; upper++)
		rc = rc ?: link_get(pass->pod->route, upper->link.index, &upper->link, err);
	return rc;
}

const struct link *attach_lagging_upper(const struct attach_item *item)
{
	const struct attach_item *owner = item->bond ?: item;

	for (size_t i = 0; owner->nic.state.waiting && i < owner->upper_count; i++) {
		const struct link *link = &owner->uppers[i].link;

		if (link->up && !(link->carrier && link->running))
			return link;
	}
	return NULL;
}

/* What a container adds to the link later is its own, and no part of the description. */
static int note_addresses(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	json_auto_t *addresses = NULL;
	int rc = 0;

	if (item->link.index)
		rc = ip_list(pass->pod->route, IP_ADDRESSES, item->addressed->index, &addresses, err);
	else if (pass->identity.host_network)
		addresses = json_incref(json_at(item->nic.original->snapshot, ip_kind_key(IP_ADDRESSES)));
	json_decref(item->nic.state.seen.addresses);
	item->nic.state.seen.addresses = ip_config_global_addresses(addresses);
	return rc;
}

/* Whether the device has just been given a reason to lose its carrier, or its port's state. */
static bool starts_anew(const struct attach_item *item)
{
	return item->task == TASK_ATTACH || (item->before.carrier && !item->link.carrier) ||
	       (item->link.up && (!item->before.up || !text_equal(item->before.mac, item->link.mac)));
}

int attach_address(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct ip_config *config = item->bond == item ? &item->uppers->config : &item->config;
	/* An earlier start may have ended while it held them back. */
	bool are_new =
		item->task == TASK_ATTACH || (attach_verifies(item) && !item->nic.state.seen.addresses &&
					      json_array_size(config->entries[IP_ADDRESSES]));
	/* The lease may have changed since the link was planned, and attach_lease_use() comes next. */
	bool leased = attach_verifies(item) && item->lease;
	int rc = item->setup.nic && (item->bond || !leased) ? pod_setup_addressing(&item->setup, err) : 0;

	rc = rc ?: attach_address_uppers(item, leased, err);
	return rc < 0 || leased || !are_new ? rc : note_addresses(pass, item, err);
}

int attach_configure(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	struct attach_state *state = &nic->state;
	int rc = attach_verifies(item) ? 0 : attach_address(pass, item, err);

	rc = rc ?: attach_read_links(pass, item, err);
	if (rc < 0 || item->task == TASK_JOIN)
		return rc;
	if (nic->mode->owns)
		nic_rdma_copy(&item->rdma, true, &state->rdma, &state->rdma_count);
	replace_text(&state->seen.ifname,
		     nic_mode_brings_link(nic->mode) ? nic->settings->interface.name : item->link.name);
	replace_text(&state->seen.mac, item->link.mac);
	state->seen.mtu = item->link.mtu;
	if (!text_equal(item->before.mac, item->link.mac))
		item->gid_due = clock_now() + GID_REBUILD;
	state->waiting |= starts_anew(item);
	state->finished = true;
	return 0;
}
