#include "nic/pod_trouble.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/find_link.h"
#include "nic/pod_bond.h"
#include "nic/pod_liveness.h"

/* The hook waits for only one port of a bond, and the others may need this long. */
#define PORT_UP_SECONDS 15

void pod_trouble_clear(struct pod_trouble *trouble)
{
	free(TAKE(trouble->text));
}

bool pod_trouble_follows_link(const struct record_device *device)
{
	return nic_mode_of(device)->link != LINK_NOT_GIVEN;
}

/* Keeps the gravest. */
static void note(struct pod_trouble *trouble, enum pod_trouble_kind kind, const char *name, const char *what)
{
	if (trouble->text && trouble->kind <= kind)
		return;
	free(trouble->text);
	trouble->text = xasprintf("link %s %s", name ?: "?", what);
	trouble->kind = kind;
}

/* link is NULL if it is not in the pod. */
static void note_link(struct pod_trouble *trouble, const char *name, const struct link *link)
{
	if (!link)
		note(trouble, TROUBLE_LOST, name, "has gone from the pod");
	else if (!link->up)
		note(trouble, TROUBLE_DOWN, name, "is down in the pod");
}

static int look_at_vlans(const struct netns *pod, const json_t *vlans, int lower, struct pod_trouble *ret,
			 struct error *err)
{
	AUTO_FREE struct link *links = NULL;
	size_t count = 0;
	int rc = json_array_size(vlans) ? link_list(pod->route, &links, &count, err) : 0;

	for (size_t i = 0; rc == 0 && i < json_array_size(vlans); i++) {
		const json_t *vlan = json_array_get(vlans, i);
		const struct link *found = NULL;

		for (size_t k = 0; k < count; k++)
			if (links[k].lower == lower && links[k].vlan_id == json_int_at(vlan, "id", -1))
				found = &links[k];
		note_link(ret, json_text_at(vlan, "name"), found);
	}
	return rc;
}

/* A bond and its VLANs belong to its first port, and their trouble is that of all its ports. */
static int look_at_uppers(const struct claimed_nic *nic, const struct netns *pod, const struct link *link,
			  struct pod_trouble *ret, struct error *err)
{
	const struct record_device *port = pod_bond_next_port(nic->record, nic->device, NULL);

	if (!port)
		return look_at_vlans(pod, nic->settings->interface.vlans, link->index, ret, err);

	AUTO(nic_close) struct claimed_nic first = nic_of(nic->record, port, NULL);
	struct link bond = { 0 };
	int rc = nic_load_state(&first, err);

	if (rc < 0 || !first.state.finished)
		return rc;
	rc = link_get(pod->route, first.state.bond_index, &bond, err);
	if (rc < 0 && rc != -ENODEV)
		return rc;

	bool exists = rc == 0 && text_equal(bond.kind, "bond");

	note_link(ret, json_text_at(nic->settings->interface.bond, "name"), exists ? &bond : NULL);
	if (link->master != bond.index)
		note(ret, TROUBLE_UNBONDED, nic->state.seen.ifname, "has left its bond");
	return exists ? look_at_vlans(pod, port->settings.interface.vlans, bond.index, ret, err) : 0;
}

static msec_t excuse_of(const struct claimed_nic *nic)
{
	AUTO_FREE char *path = record_run_path(nic->record, nic->device, RUN_ATTACH_STATE);
	struct stat status;

	if (!nic->settings->interface.bond || stat(path, &status) < 0)
		return 0;

	time_t age = time(NULL) - status.st_mtime;

	return age < 0 ? 0 : MAX(PORT_UP_SECONDS - age, 0) * 1000;
}

/* A shared link's carrier is its parent's, which the inventory follows, as it does a VF's PF. */
static void look_at_carrier(const struct claimed_nic *nic, const struct link *link, struct pod_trouble *ret)
{
	const struct device_facts *facts = &nic->device->facts;

	if (ret->text || !link->up || link->carrier || !nic->mode->owns ||
	    text_equal(json_text_at(nic_settings_for_pf(nic->settings), "linkState"), "disable"))
		return;
	ret->of_device = nic->mode->link_leaves_host && !*facts->pf_pci_address;
	ret->excused = excuse_of(nic);
	/* In the inventory's words, so that the reason stays the same when the link is back on the host. */
	note(ret, TROUBLE_NO_CARRIER,
	     ret->of_device && *facts->ifname ? facts->ifname : nic->state.seen.ifname, "has no carrier");
}

static int look_in_pod(const struct claimed_nic *nic, const struct netns *pod, struct pod_trouble *ret,
		       struct error *err)
{
	bool from_cni = nic->mode->link == LINK_FROM_CNI;
	struct link link;
	int rc = nic_find_attached(nic, pod, &link, err);

	if (rc == -ENODEV && nic->mode->link_leaves_host) /* It may have come back under another index. */
		rc = nic_search_pod(nic, pod, &link, err);
	if (rc < 0 && rc != -ENODEV)
		return rc;
	ret->has_link = rc == 0;
	/* A CNI plugin need not bring its link up, and takes it back once the pod has ended. */
	if (!from_cni || (!ret->has_link && nic_pod_lives(nic)))
		note_link(ret, nic->state.seen.ifname, ret->has_link ? &link : NULL);
	if (!ret->has_link)
		return 0;
	rc = look_at_uppers(nic, pod, &link, ret, err);
	look_at_carrier(nic, &link, ret);
	return rc;
}

/* Only a device on a bus shows in the host's sysfs wherever its link is. */
static bool has_vanished(const struct record *record, const struct record_device *device)
{
	AUTO_FREE char *path = xasprintf("%s/%s", record->host.sysfs_root, device->id);

	return text_starts_with(device->id, "bus/") && !file_exists(path) && errno == ENOENT;
}

int pod_trouble_read(const struct record *record, const struct record_device *device, struct pod_trouble *ret,
		     struct error *err)
{
	AUTO(nic_close) struct claimed_nic nic = nic_of(record, device, NULL);
	AUTO(drop_netns) struct netns *pod = NULL;

	*ret = (struct pod_trouble){ 0 };
	if (has_vanished(record, device)) {
		*ret = (struct pod_trouble){ xstrdup("the device has vanished"), .kind = TROUBLE_LOST };
		return 0;
	}

	int rc = pod_trouble_follows_link(device) ? nic_load_state(&nic, err) : 0;

	ret->in_hook = nic.state.waiting;
	if (rc == 0 && nic.state.finished && !nic.state.waiting && nic.state.index)
		rc = nic_open_pin(&nic, &pod, err);
	if (rc == 0 && pod)
		rc = look_in_pod(&nic, pod, ret, err);
	return rc < 0 ? error_wrap(err, rc, "look at device %s in its pod", device->offer) : 0;
}
