#include "state/lease.h"

#include "base/json.h"
#include "base/text.h"

#define LEASE_SIZE_MAX (1 << 20)

static const struct json_member dhcp_members[] = {
	JSON_MEMBER(struct dhcp_lease, address, "dhcp.address"),
	JSON_MEMBER(struct dhcp_lease, lost, "dhcp.lost"),
	JSON_MEMBER(struct dhcp_lease, server, "dhcp.server"),
	JSON_MEMBER(struct dhcp_lease, server_mac, "dhcp.serverMac"),
	JSON_MEMBER(struct dhcp_lease, gateway, "dhcp.gateway"),
	JSON_MEMBER(struct dhcp_lease, routes, "dhcp.routes"),
	JSON_MEMBER(struct dhcp_lease, renew_at, "dhcp.renewAt"),
	JSON_MEMBER(struct dhcp_lease, rebind_at, "dhcp.rebindAt"),
	JSON_MEMBER(struct dhcp_lease, expires_at, "dhcp.expiresAt"),
	JSON_MEMBER(struct dhcp_lease, unheard, "dhcp.unheard"),
	{ 0 },
};

static const struct json_member members[] = {
	JSON_MEMBER(struct lease, slaac.addresses, "slaac.addresses"),
	JSON_MEMBER(struct lease, slaac.router, "slaac.router"),
	JSON_MEMBER(struct lease, slaac.stand_in, "slaac.standIn"),
	JSON_MEMBER(struct lease, unsettled, "unsettled"),
	JSON_MEMBER(struct lease, obstacle, "obstacle"),
	JSON_MEMBER(struct lease, stale, "stale"),
	{ 0 },
};

void dhcp_lease_clear(struct dhcp_lease *lease)
{
	json_struct_clear(dhcp_members, lease);
	*lease = (struct dhcp_lease){ 0 };
}

void dhcp_lease_copy(struct dhcp_lease *lease, const struct dhcp_lease *from)
{
	json_auto_t *json = json_struct_write(dhcp_members, from, json_object());

	dhcp_lease_clear(lease);
	json_struct_read(dhcp_members, json, lease);
}

void lease_clear(struct lease *lease)
{
	dhcp_lease_clear(&lease->dhcp);
	json_struct_clear(members, lease);
	json_decref(lease->stored);
	*lease = (struct lease){ 0 };
}

static json_t *to_json(const struct lease *lease)
{
	return json_struct_write(members, lease,
				 json_struct_write(dhcp_members, &lease->dhcp, json_object()));
}

static void from_json(struct lease *lease, const json_t *json, json_t *stored)
{
	lease_clear(lease);
	json_struct_read(dhcp_members, json, &lease->dhcp);
	json_struct_read(members, json, lease);
	lease->stored = json_incref(stored);
}

void lease_copy(struct lease *lease, const struct lease *from)
{
	json_auto_t *json = to_json(from);

	from_json(lease, json, from->stored);
}

int lease_load(const struct record *record, const struct record_device *device, struct lease *lease,
	       struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_LEASE);
	json_auto_t *json = NULL;
	int rc = json_read_file(path, LEASE_SIZE_MAX, 0, &json, err);

	lease_clear(lease);
	/* Only a power cut damages the file, and it is then of another boot too. */
	if (rc < 0)
		return rc == -ENOENT || rc == -EBADMSG ? 0 : rc;
	if (text_equal(json_text_at(json, "bootId"), record->boot_id))
		from_json(lease, json, json);
	return 0;
}

int lease_save(const struct record *record, const struct record_device *device, struct lease *lease,
	       struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_LEASE);
	json_auto_t *json = to_json(lease);

	json_set_text(json, "bootId", record->boot_id);

	int rc = json_equal(json, lease->stored) ? 0 : json_write_file(path, json, 0600, FILE_VOLATILE, err);
	if (rc < 0)
		return rc;
	json_decref(lease->stored);
	lease->stored = TAKE(json);
	return 0;
}

int lease_remove(const struct record *record, const struct record_device *device, struct error *err)
{
	AUTO_FREE char *path = record_run_path(record, device, RUN_LEASE);

	return file_remove(path, FILE_VOLATILE, err);
}
