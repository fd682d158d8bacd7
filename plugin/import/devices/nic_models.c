#include "plugin/import/devices/nic_models.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

static const struct {
	const char *vf, *pfs;
} models[] = {
	/* Intel */
	{ "154c", "0d58 1572 1581 1583 1584 1589 158a 158b 15ff" },
	{ "37cd", "37d0 37d2" },
	{ "1889", "1249 124a 124c 124d 12d2 12d3 1591 1592 1593 1599 159b 188a 579c 579d 579e" },
	{ "10ed", "10fb" },
	{ "1565", "1563" },
	{ "1520", "1521" },
	{ "10ca", "10c9" },
	/* NVIDIA */
	{ "1014", "1013" },
	{ "1016", "1015" },
	{ "1018", "1017" },
	{ "101a", "1019" },
	{ "101c", "101b" },
	{ "101e", "101d 101f 1021 1023 1025 a2d6 a2dc" },
	/* Broadcom and QLogic */
	{ "16dc", "16d7" },
	{ "1806", "1750" },
	{ "1664", "1654" },
	/* Marvell */
	{ "b103", "b100" },
	{ "b203", "b200" },
	{ "b603", "b600" },
	{ "b903", "b900" },
	{ "ba03", "ba00" },
	/* virtio and ENA, which a guest is given one by one */
	{ "1000", "1000" },
	{ "1041", "1041" },
	{ "ec20", "ec20" },
};

static void read_config_map(struct source *map, json_t *ids)
{
	const json_t *data = take_object(map, map->value, "data");
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)data, key, value) {
		char pf[5], vf[5];

		if (sscanf(json_string_value(value) ?: "", "%*4[0-9a-f] %4[0-9a-f] %4[0-9a-f]", pf, vf) != 2)
			continue;
		take_whole(map, data, key);
		json_set_text(ids, pf, vf);
	}
}

json_t *nic_models_read(struct import *import)
{
	json_t *ids = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(models); i++) {
		AUTO_FREE char *pfs = xstrdup(models[i].pfs);

		for (char *rest = pfs, *pf; (pf = strsep(&rest, " "));)
			json_set_text(ids, pf, models[i].vf);
	}
	SOURCE_FOREACH(map, import, "", "ConfigMap") {
		if (text_equal(map->name, "supported-nic-ids"))
			read_config_map(map, ids);
	}
	return ids;
}
