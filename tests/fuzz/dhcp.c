/* What a DHCP server sends. */
#include <linux/rtnetlink.h>

#include "base/json.h"
#include "nic/dhcp_socket.h"
#include "nic/ip_config.h"
#include "nic/pod_lease.h"
#include "tests/fuzz/fuzz.h"

#define XID 0x58585858 /* "XXXX" */
#define INDEX 7

static void check_config(const struct dhcp_lease *given)
{
	json_auto_t *json = json_pack("{s{ss sb}}", "interface", "name", "net1", "dhcp", true);
	struct record_device device = { 0 };
	const json_t *route;
	struct ip ip;
	size_t i;

	nic_settings_read(&device.settings, json);

	AUTO(nic_settings_clear)
	struct nic_settings settings = pod_lease_settings(&device, &(struct lease){ .dhcp = *given },
							  &(struct link){ .index = INDEX });
	AUTO(ip_config_clear) struct ip_config config = ip_config_make(&settings, &device.original, INDEX);

	PROMISE(ip_own_address(json_array_get(config.entries[IP_ADDRESSES], 0), &ip) && ip.prefix >= 8);
	json_array_foreach(config.entries[IP_ROUTES], i, route) {
		PROMISE(ip_at(route, "destination", &ip));
		PROMISE(ip.prefix >= 8 || json_int_at(route, "table", RT_TABLE_MAIN) != RT_TABLE_MAIN);
	}
	nic_settings_clear(&device.settings);
}

int fuzz_dhcp(struct bytes input, struct error *err)
{
	AUTO(dhcp_reply_clear) struct dhcp_reply reply = { 0 };
	const struct dhcp_lease *lease = &reply.lease;
	int rc = dhcp_packet_read((const uint8_t *)input.data, input.size, XID, &reply, err);

	if (rc < 0)
		return rc;
	PROMISE(fuzz_is_line(reply.message) && dhcp_address(lease->server));
	if (reply.type == DHCP_NAK)
		return 0;
	PROMISE(0 < lease->renew_at && lease->renew_at <= lease->rebind_at &&
		lease->rebind_at < lease->expires_at);
	check_config(lease);
	return 0;
}
