/* The parts of a pass that concern bonds and VLANs. A VLAN is known by its ID and the link beneath it, and is
 * deleted when that leaves the pod. */
#include "base/json.h"
#include "base/text.h"
#include "nic/attach_item.h"
#include "nic/pod_bond.h"
#include "nic/pod_link.h"
#include "nic/pod_mend.h"
#include "nic/pod_routes.h"
#include "settings/layers.h"

static struct attach_item *item_of(const struct attach_pass *pass, const struct record_device *device)
{
	for (size_t i = 0; i < pass->count; i++)
		if (pass->items[i].nic.device == device)
			return &pass->items[i];
	return NULL;
}

static int find_ports(const struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	const struct claimed_nic *nic = &item->nic;
	const struct record_device *port = NULL;

	while ((port = pod_bond_next_port(nic->record, nic->device, port))) {
		struct attach_item *other = item_of(pass, port);

		if (!other)
			return error_set(
				err, -EINVAL,
				"it is a port of %s, and the container does not name that bond's request "
				"\"%s\"; let it name the whole claim",
				json_text_at(nic->settings->interface.bond, "name"),
				port->request ?: RECORD_NAMELESS_REQUEST);
		item->bond = item->bond ?: other;
	}
	return 0;
}

static int check_kind(const struct attach_pass *pass, const char *field, const char *kind, const char *module,
		      struct error *err)
{
	int rc = link_check_kind(pass->pod->route, kind, err);

	if (rc == -EOPNOTSUPP)
		rc = error_set(err, rc, "the node's kernel cannot make such links; install its module %s",
			       module);
	return rc < 0 ? error_wrap(err, rc, "%s", field) : 0;
}

int attach_check_uppers(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	int rc = item->nic.settings->interface.bond ? find_ports(pass, item, err) : 0;

	if (rc == 0 && item->task == TASK_ATTACH && item->bond == item)
		rc = check_kind(pass, "interface.bond", "bond", "bonding", err);
	if (rc == 0 && item->task == TASK_ATTACH && item->nic.settings->interface.vlans)
		rc = check_kind(pass, "interface.vlans", "vlan", "8021q", err);
	return rc;
}

static int blame(const struct upper_link *upper, int rc, struct error *err)
{
	return rc < 0 ? error_wrap(err, rc, "%s %s", upper->vlan_id ? "VLAN" : "bond",
				   upper->settings.interface.name)
		      : 0;
}

static void list_uppers(struct attach_item *item)
{
	const struct nic_settings *settings = item->nic.settings;

	if (item->bond == item)
		APPEND(item->uppers, item->upper_count)->settings = layers_bond(settings);
	for (size_t i = 0; i < json_array_size(settings->interface.vlans); i++)
		*APPEND(item->uppers, item->upper_count) = (struct upper_link){
			layers_vlan(settings, i),
			.vlan_id = (int)json_int_at(json_array_get(settings->interface.vlans, i), "id", 0)
		};
}

int attach_make_bond(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	list_uppers(item);
	if (item->bond != item)
		return 0;

	struct upper_link *bond = item->uppers;
	int rc = pod_bond_provide(&item->nic, &bond->link, err);

	item->addressed = &bond->link;
	bond->setup.mending = rc == 0;
	for (size_t i = 0; i < pass->count; i++)
		if (pass->items[i].bond == item)
			pass->items[i].setup.bond = bond->link.index;
	return blame(bond, rc, err);
}

static int find_vlan(struct netlink *route, int lower, int id, struct link *ret, struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;
	int rc = link_list(route, &links, &count, err);

	for (size_t i = 0; i < count; i++) {
		if (links[i].lower == lower && links[i].vlan_id == id) {
			*ret = links[i];
			return 0;
		}
	}
	return rc ?: -ENODEV;
}

static int provide_vlan(struct netlink *route, const struct attach_item *item, struct upper_link *vlan,
			struct error *err)
{
	const char *name = vlan->settings.interface.name;
	int lower = item->addressed->index, rc = link_get_named(route, name, &vlan->link, err);
	bool name_is_taken = rc == 0;

	if (rc == 0 && (vlan->link.lower != lower || vlan->link.vlan_id != vlan->vlan_id))
		rc = -ENODEV;
	if (rc == -ENODEV && item->task == TASK_MEND) /* A container may have renamed it. */
		rc = find_vlan(route, lower, vlan->vlan_id, &vlan->link, err);
	vlan->setup.mending = rc == 0;
	if (rc != -ENODEV)
		return rc;
	if (name_is_taken)
		return pod_link_refuse_name(name, vlan->setup.name_field, err);
	rc = link_create_vlan(route, name, lower, vlan->vlan_id, err);
	return rc ?: link_get_named(route, name, &vlan->link, err);
}

/* Leaves upper->link as it was before it went up. */
static int raise_upper(struct attach_item *item, struct upper_link *upper, struct error *err)
{
	struct claimed_nic *nic = &item->nic;
	struct pod_setup *setup = &upper->setup;

	setup->nic = nic;
	setup->config = &upper->config;
	setup->link = &upper->link;
	setup->name_field = layers_name(nic->settings, 1 + (size_t)(upper - item->uppers)).field;

	int rc = upper->vlan_id ? provide_vlan(nic->pod->route, item, upper, err)
				: link_get(nic->pod->route, upper->link.index, &upper->link, err);
	if (rc < 0)
		return rc;
	upper->config = ip_config_make(&upper->settings, nic->original, upper->link.index);
	rc = pod_routes_plan(nic, &upper->config, err);
	if (rc == 0 && setup->mending)
		rc = pod_mend_clear_way(setup, &upper->link, err);
	return rc ?: pod_setup_raise(setup, err);
}

/* If any link of the stack starts anew, all its devices wait for it, and its addresses are announced. */
static void note_waiting(const struct attach_pass *pass, struct attach_item *item)
{
	struct attach_item *end = pass->items + pass->count;
	bool anew = item->nic.state.waiting;

	for (size_t i = 0; i < item->upper_count; i++)
		anew |= !item->uppers[i].link.up;
	for (const struct attach_item *port = pass->items; port < end; port++)
		anew |= port->bond == item && !(port->before.up && port->before.master == port->setup.bond);
	for (struct attach_item *port = pass->items; port < end; port++)
		port->nic.state.waiting |= anew && (port == item || port->bond == item);
}

int attach_raise_uppers(struct attach_pass *pass, struct attach_item *item, struct error *err)
{
	int rc = 0;

	if (!item->upper_count)
		return 0;
	for (struct upper_link *upper = item->uppers; upper < item->uppers + item->upper_count; upper++)
		rc = rc ?: blame(upper, raise_upper(item, upper, err), err);
	note_waiting(pass, item);
	return rc ?: attach_note_rules(item, err);
}

int attach_address_uppers(const struct attach_item *item, bool vlans_only, struct error *err)
{
	int rc = 0;

	for (struct upper_link *upper = item->uppers; upper < item->uppers + item->upper_count; upper++)
		if (rc == 0 && (upper->vlan_id || !vlans_only))
			rc = blame(upper, pod_setup_addressing(&upper->setup, err), err);
	return rc;
}
