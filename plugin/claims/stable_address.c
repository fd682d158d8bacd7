#include "plugin/claims/stable_address.h"

#include <openssl/sha.h>
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "nic/pod_bond.h"
#include "settings/layers.h"

#define MULTICAST 0x01
#define LOCALLY_ADMINISTERED 0x02

static void assign(const struct record *record, struct record_device *device, bool extended, const char *key,
		   size_t size)
{
	/* A claim that is not one pod's goes by its PodGroup, or by its own name alone. */
	const char *owner = record->pod_group ?: record->pod_count == 1 ? record->pods[0].name : NULL;
	const struct record_device *source = layers_bond_macs(&device->settings) == MACS_ALL_THE_FIRST
						     ? pod_bond_next_port(record, device, NULL)
						     : device;
	AUTO_FREE char *seed = xasprintf("%s/%s/%s/%s", record->namespace, owner ?: "",
					 extended ? "" : record->alias, source->key);
	uint8_t digest[SHA256_DIGEST_LENGTH];

	SHA256((const uint8_t *)seed, strlen(seed), digest);
	digest[0] = (digest[0] & ~MULTICAST) | LOCALLY_ADMINISTERED;
	nic_settings_set_vf_address(&device->settings, key, hwaddr_text(digest, size).text);
}

void stable_addresses_assign(struct record *record, bool extended)
{
	for (size_t i = 0; i < record->device_count; i++) {
		struct record_device *device = &record->devices[i];

		if (text_equal(device->settings.vf.mac, "stable"))
			assign(record, device, extended, "mac", 6);
		if (text_equal(device->settings.vf.guid, "stable"))
			assign(record, device, extended, "guid", 8);
	}
}
