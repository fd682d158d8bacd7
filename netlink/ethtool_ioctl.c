#include "netlink/ethtool_ioctl.h"

#include <net/if.h>

#include <linux/ethtool.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/json.h"
#include "base/text.h"

#define CONTEXT_LIMIT 64     /* Contexts cannot be listed, so this many are tried. */
#define RSS_LIMIT (1 << 16)  /* of a table's entries, and of a key's bytes */
#define MASK_WORDS_LIMIT 127 /* of a mask of link modes */
#define KERNEL_ENOTSUPP 524  /* which some drivers let out */
#define KEY_SIZE 16

struct ethtool_link {
	int fd;
	const char *name;
};

static int call(const struct ethtool_link *link, unsigned long command, void *data)
{
	struct ifreq request = { .ifr_data = data };

	text_copy(request.ifr_name, sizeof(request.ifr_name), link->name);
	return ioctl(link->fd, command, &request) < 0 ? -errno : 0;
}

/* The ways in which drivers say that they do not have a thing. */
static bool is_lacking(int rc)
{
	return rc == -EOPNOTSUPP || rc == -EINVAL || rc == -ENOENT || rc == -ENETDOWN ||
	       rc == -KERNEL_ENOTSUPP;
}

static int read_failure(int rc, const char *what, struct error *err)
{
	return rc == 0 || is_lacking(rc) ? 0 : error_sys(err, rc, "read ethtool %s", what);
}

static int write_failure(int rc, const char *what, struct error *err)
{
	return rc == 0 ? 0 : error_sys(err, rc, "restore ethtool %s", what);
}

static json_t *to_hex(const void *data, size_t size)
{
	AUTO_FREE char *text = xcalloc(2 * size + 1, 1);

	for (size_t i = 0; i < 2 * size; i++)
		text[i] = "0123456789abcdef"[((const uint8_t *)data)[i / 2] >> (i % 2 ? 0 : 4) & 15];
	return json_string(text);
}

/* False unless it has exactly that size. */
static bool from_hex(const json_t *hex, void *data, size_t size)
{
	const char *text = json_string_value(hex);

	if (!text || strlen(text) != 2 * size || text[strspn(text, "0123456789abcdef")])
		return false;
	for (size_t i = 0; i < size; i++)
		((uint8_t *)data)[i] = strtoul((char[]){ text[2 * i], text[2 * i + 1], '\0' }, NULL, 16);
	return true;
}

/* Settings of a fixed size. */

union setting_data {
	uint32_t words[32];
	uint8_t bytes[128];
};

struct fixed_setting {
	const char *key;
	uint32_t get, set;
	uint32_t selector[3]; /* the words that follow the command */
	struct {
		size_t offset, size;
	} parts[2]; /* what can be set; the rest tells of the hardware, or of the peer */
};

#define PART(type, first, last)                                                                              \
	{                                                                                                    \
		offsetof(struct type, first), offsetof(struct type, last) +                                  \
						      sizeof((struct type){ 0 }.last) -                      \
						      offsetof(struct type, first)                           \
	}
#define TUNABLE(key, id, type, size)                                                                         \
	{                                                                                                    \
		key, ETHTOOL_GTUNABLE, ETHTOOL_STUNABLE, { id, type, size },                                 \
		{                                                                                            \
			{                                                                                    \
				sizeof(struct ethtool_tunable), size                                         \
			}                                                                                    \
		}                                                                                            \
	}
#define HASHED(key, flow)                                                                                    \
	{                                                                                                    \
		key, ETHTOOL_GRXFH, ETHTOOL_SRXFH, { flow },                                                 \
		{                                                                                            \
			PART(ethtool_rxnfc, data, data)                                                      \
		}                                                                                            \
	}

static const struct fixed_setting fixed_settings[] = {
	{ "msglvl", ETHTOOL_GMSGLVL, ETHTOOL_SMSGLVL, { 0 }, { PART(ethtool_value, data, data) } },
	{ "wol", ETHTOOL_GWOL, ETHTOOL_SWOL, { 0 }, { PART(ethtool_wolinfo, wolopts, sopass) } },
	{ "fec", ETHTOOL_GFECPARAM, ETHTOOL_SFECPARAM, { 0 }, { PART(ethtool_fecparam, fec, fec) } },
	{ "eee",
	  ETHTOOL_GEEE,
	  ETHTOOL_SEEE,
	  { 0 },
	  { PART(ethtool_eee, advertised, advertised), PART(ethtool_eee, eee_enabled, tx_lpi_timer) } },
	{ "timestamping", SIOCGHWTSTAMP, SIOCSHWTSTAMP, { 0 }, { PART(hwtstamp_config, flags, rx_filter) } },
	TUNABLE("rx-copybreak", ETHTOOL_RX_COPYBREAK, ETHTOOL_TUNABLE_U32, 4),
	TUNABLE("tx-copybreak", ETHTOOL_TX_COPYBREAK, ETHTOOL_TUNABLE_U32, 4),
	TUNABLE("tx-buf-size", ETHTOOL_TX_COPYBREAK_BUF_SIZE, ETHTOOL_TUNABLE_U32, 4),
	TUNABLE("pfc-prevention-tout", ETHTOOL_PFC_PREVENTION_TOUT, ETHTOOL_TUNABLE_U16, 2),
	/* These come last: a driver that does not support the first has none of them. */
	HASHED("rx-flow-hash tcp4", TCP_V4_FLOW),
	HASHED("rx-flow-hash udp4", UDP_V4_FLOW),
	HASHED("rx-flow-hash sctp4", SCTP_V4_FLOW),
	HASHED("rx-flow-hash ah-esp4", AH_ESP_V4_FLOW),
	HASHED("rx-flow-hash ah4", AH_V4_FLOW),
	HASHED("rx-flow-hash esp4", ESP_V4_FLOW),
	HASHED("rx-flow-hash ip4", IPV4_FLOW),
	HASHED("rx-flow-hash tcp6", TCP_V6_FLOW),
	HASHED("rx-flow-hash udp6", UDP_V6_FLOW),
	HASHED("rx-flow-hash sctp6", SCTP_V6_FLOW),
	HASHED("rx-flow-hash ah-esp6", AH_ESP_V6_FLOW),
	HASHED("rx-flow-hash ah6", AH_V6_FLOW),
	HASHED("rx-flow-hash esp6", ESP_V6_FLOW),
	HASHED("rx-flow-hash ip6", IPV6_FLOW),
	HASHED("rx-flow-hash ether", ETHER_FLOW),
};

static int fixed_call(const struct ethtool_link *link, const struct fixed_setting *setting, uint32_t command,
		      union setting_data *data)
{
	if (setting->get == SIOCGHWTSTAMP)
		return call(link, command, data);
	data->words[0] = command;
	if (setting->selector[0])
		memcpy(&data->words[1], setting->selector,
		       setting->get == ETHTOOL_GRXFH ? sizeof(uint32_t) : sizeof(setting->selector));
	return call(link, SIOCETHTOOL, data);
}

static size_t fixed_size(const struct fixed_setting *setting)
{
	size_t last = setting->parts[1].size ? 1 : 0;

	return setting->parts[last].offset + setting->parts[last].size;
}

static int save_fixed(const struct ethtool_link *link, json_t *saved, struct error *err)
{
	for (const struct fixed_setting *setting = fixed_settings;
	     setting < fixed_settings + ARRAY_SIZE(fixed_settings); setting++) {
		union setting_data data = { 0 };
		int rc = fixed_call(link, setting, setting->get, &data);

		if (rc == 0)
			json_object_set_new(saved, setting->key, to_hex(&data, fixed_size(setting)));
		if (rc == -EOPNOTSUPP && setting->get == ETHTOOL_GRXFH && setting->selector[0] == TCP_V4_FLOW)
			break;
		/* Only this one takes CAP_NET_ADMIN to read, which a daemon that moves no links may lack. */
		if (rc == -EPERM && setting->get == ETHTOOL_GWOL)
			continue;
		if (read_failure(rc, setting->key, err) < 0)
			return rc;
	}
	return 0;
}

static int restore_fixed(const struct ethtool_link *link, const struct fixed_setting *setting,
			 const json_t *hex, struct error *err)
{
	union setting_data old = { 0 }, now = { 0 };

	if (!from_hex(hex, &old, fixed_size(setting)))
		return 0;

	int rc = fixed_call(link, setting, setting->get, &now);
	union setting_data wanted = now;

	if (rc < 0)
		return read_failure(rc, setting->key, err);
	for (size_t i = 0; i < ARRAY_SIZE(setting->parts); i++)
		memcpy(wanted.bytes + setting->parts[i].offset, old.bytes + setting->parts[i].offset,
		       setting->parts[i].size);
	if (memcmp(wanted.bytes, now.bytes, sizeof(now.bytes)) == 0)
		return 0;
	return write_failure(fixed_call(link, setting, setting->set, &wanted), setting->key, err);
}

/* Link modes. */

union link_modes {
	struct ethtool_link_settings settings; /* and three masks: supported, advertised, and the peer's */
	uint8_t room[sizeof(struct ethtool_link_settings) + sizeof(uint32_t) * 3 * MASK_WORDS_LIMIT];
};

/* The first call only learns the size of a mask. */
static int get_link_modes(const struct ethtool_link *link, union link_modes *modes)
{
	memset(modes, 0, sizeof(*modes));
	modes->settings.cmd = ETHTOOL_GLINKSETTINGS;

	int rc = call(link, SIOCETHTOOL, modes);

	if (rc < 0 || modes->settings.link_mode_masks_nwords >= 0)
		return rc ?: -EOPNOTSUPP;
	modes->settings.link_mode_masks_nwords = -modes->settings.link_mode_masks_nwords;
	return call(link, SIOCETHTOOL, modes);
}

/* With autonegotiation the speed is the outcome, and without it nothing is advertised. */
static json_t *link_modes_chosen(const struct ethtool_link_settings *now)
{
	size_t words = (uint8_t)now->link_mode_masks_nwords;

	if (now->autoneg)
		return json_pack("{s:o}", "advertised",
				 to_hex(now->link_mode_masks + words, words * sizeof(uint32_t)));
	return json_pack("{s:i, s:i}", "speed", (int)now->speed, "duplex", now->duplex);
}

static int save_link_modes(const struct ethtool_link *link, json_t *saved, struct error *err)
{
	union link_modes modes;
	int rc = get_link_modes(link, &modes);

	if (rc == 0)
		json_object_set_new(saved, "linkModes", link_modes_chosen(&modes.settings));
	return read_failure(rc, "link modes", err);
}

static int restore_link_modes(const struct ethtool_link *link, const json_t *saved, struct error *err)
{
	union link_modes modes;
	struct ethtool_link_settings *settings = &modes.settings;
	int rc = saved ? get_link_modes(link, &modes) : -ENOENT;

	if (rc < 0)
		return read_failure(rc, "link modes", err);

	json_auto_t *now = link_modes_chosen(settings);
	size_t words = (uint8_t)settings->link_mode_masks_nwords;
	bool negotiated = from_hex(json_at(saved, "advertised"), settings->link_mode_masks + words,
				   words * sizeof(uint32_t));
	int speed = json_int_at(saved, "speed", SPEED_UNKNOWN);

	/* A link without a carrier does not tell the speed that is forced on it. */
	if (json_equal(now, saved) ||
	    (!negotiated && !settings->autoneg && (speed <= 0 || (int)settings->speed <= 0)))
		return 0;
	settings->cmd = ETHTOOL_SLINKSETTINGS;
	settings->autoneg = negotiated;
	settings->master_slave_cfg = settings->master_slave_state = 0; /* The ioctl refuses others. */
	if (speed > 0) {
		settings->speed = speed;
		settings->duplex = json_int_at(saved, "duplex", DUPLEX_FULL);
	}
	rc = call(link, SIOCETHTOOL, &modes);
	/* A VF only reports its PF's, which may have changed. */
	return rc == -EOPNOTSUPP ? 0 : write_failure(rc, "link modes", err);
}

/* RSS. Context 0 is the link's own. */

static size_t rss_size(const struct ethtool_rxfh *sizes)
{
	return sizeof(*sizes) + sizes->indir_size * sizeof(uint32_t) + sizes->key_size;
}

static int get_rss(const struct ethtool_link *link, const struct ethtool_rxfh *sizes, uint32_t context,
		   json_t **ret)
{
	AUTO_FREE struct ethtool_rxfh *rss = xcalloc(1, rss_size(sizes));

	*rss = (struct ethtool_rxfh){ ETHTOOL_GRSSH, context, sizes->indir_size,
				      .key_size = sizes->key_size };

	int rc = call(link, SIOCETHTOOL, rss);
	if (rc == 0)
		*ret = to_hex(rss, rss_size(sizes));
	return rc;
}

/* Adds to contexts each one that exists, under its number. */
static int list_rss(const struct ethtool_link *link, json_t *contexts, struct error *err)
{
	struct ethtool_rxfh sizes = { .cmd = ETHTOOL_GRSSH };
	int rc = call(link, SIOCETHTOOL, &sizes);

	if (rc < 0 || sizes.indir_size > RSS_LIMIT || sizes.key_size > RSS_LIMIT)
		return read_failure(rc, "RSS", err);
	for (uint32_t context = 0; context <= CONTEXT_LIMIT && rc != -EOPNOTSUPP; context++) {
		char key[KEY_SIZE];
		json_t *hex = NULL;

		rc = get_rss(link, &sizes, context, &hex);
		if (read_failure(rc, "RSS", err) < 0)
			return rc;
		snprintf(key, sizeof(key), "%u", context);
		if (hex)
			json_object_set_new(contexts, key, hex);
	}
	return 0;
}

/* The caller frees the result, which is NULL if hex is not an RSS configuration. */
static struct ethtool_rxfh *rss_from_hex(const json_t *hex)
{
	size_t size = json_string_length(hex) / 2;
	AUTO_FREE struct ethtool_rxfh *rss = xcalloc(1, sizeof(*rss) + size);

	return from_hex(hex, rss, size) && rss_size(rss) == size ? TAKE(rss) : NULL;
}

static bool same_table(const struct ethtool_rxfh *a, const struct ethtool_rxfh *b)
{
	return a->indir_size == b->indir_size &&
	       memcmp(a->rss_config, b->rss_config, a->indir_size * sizeof(uint32_t)) == 0;
}

/* A table of no entries deletes a context, and gives the link's own its default, which follows the channels.
 */
static int clear_rss(const struct ethtool_link *link, const json_t *saved, struct error *err)
{
	json_auto_t *now = json_object();
	const char *key;
	const json_t *hex;
	int rc = list_rss(link, now, err);

	json_object_foreach(now, key, hex) {
		AUTO_FREE struct ethtool_rxfh *present = rss_from_hex(hex),
					      *old = rss_from_hex(json_object_get(saved, key));

		if (!present || (old && same_table(old, present)) || (!old && present->rss_context == 0))
			continue;

		struct ethtool_rxfh empty = { .cmd = ETHTOOL_SRSSH, .rss_context = present->rss_context };

		/* One of the host's own contexts keeps its number by staying. */
		if (!old || present->rss_context == 0)
			rc = last_failure(rc, write_failure(call(link, SIOCETHTOOL, &empty), "RSS", err));
	}
	return rc;
}

/* Sends only the parts that differ, since few drivers can set them all. now is NULL for a deleted context. */
static int set_rss(const struct ethtool_link *link, struct ethtool_rxfh *old, const struct ethtool_rxfh *now)
{
	uint8_t *key = (uint8_t *)(old->rss_config + old->indir_size);

	old->cmd = ETHTOOL_SRSSH;
	if (!now) {
		old->rss_context = ETH_RXFH_CONTEXT_ALLOC;
		return call(link, SIOCETHTOOL, old);
	}
	if (old->key_size == now->key_size &&
	    memcmp(key, now->rss_config + now->indir_size, old->key_size) == 0)
		old->key_size = 0;
	if (old->hfunc == now->hfunc)
		old->hfunc = 0;
	if (same_table(old, now)) {
		memmove(old->rss_config, key, old->key_size);
		old->indir_size = ETH_RXFH_INDIR_NO_CHANGE;
	}
	return call(link, SIOCETHTOOL, old);
}

static int restore_rss(const struct ethtool_link *link, json_t *saved, struct error *err)
{
	json_auto_t *now = json_object();
	const char *key;
	const json_t *hex;
	int rc = saved ? list_rss(link, now, err) : 0;

	if (rc < 0)
		return rc;
	json_object_foreach(saved, key, hex) {
		AUTO_FREE struct ethtool_rxfh *old = rss_from_hex(hex),
					      *present = rss_from_hex(json_object_get(now, key));

		if (old && (present || old->rss_context) && !json_equal(hex, json_object_get(now, key)))
			rc = last_failure(rc, write_failure(set_rss(link, old, present), "RSS", err));
	}
	return rc;
}

/* Flow rules. */

/* Adds to rules each one, under its location. */
static int list_rules(const struct ethtool_link *link, json_t *rules, struct error *err)
{
	struct ethtool_rxnfc count = { .cmd = ETHTOOL_GRXCLSRLCNT };
	int rc = call(link, SIOCETHTOOL, &count);

	if (rc < 0 || count.rule_cnt == 0)
		return read_failure(rc, "flow rules", err);

	AUTO_FREE struct ethtool_rxnfc *all = xcalloc(1, sizeof(*all) + count.rule_cnt * sizeof(uint32_t));

	*all = (struct ethtool_rxnfc){ .cmd = ETHTOOL_GRXCLSRLALL, .rule_cnt = count.rule_cnt };
	rc = call(link, SIOCETHTOOL, all);
	for (uint32_t i = 0; rc == 0 && i < all->rule_cnt && i < count.rule_cnt; i++) {
		struct ethtool_rxnfc rule;
		char key[KEY_SIZE];

		memset(&rule, 0, sizeof(rule)); /* The padding is compared too. */
		rule.cmd = ETHTOOL_GRXCLSRULE;
		rule.fs.location = all->rule_locs[i];
		rc = call(link, SIOCETHTOOL, &rule);
		rule.data = 0;
		snprintf(key, sizeof(key), "%u", all->rule_locs[i]);
		json_object_set_new(rules, key, to_hex(&rule, sizeof(rule)));
	}
	return rc < 0 ? error_sys(err, rc, "read ethtool flow rules") : 0;
}

/* Sends the command for each of rules that is not in others. */
static int send_rules(const struct ethtool_link *link, uint32_t command, json_t *rules, const json_t *others,
		      struct error *err)
{
	const char *key;
	const json_t *hex;
	int rc = 0;

	json_object_foreach(rules, key, hex) {
		struct ethtool_rxnfc rule;

		if (json_equal(hex, json_object_get(others, key)) || !from_hex(hex, &rule, sizeof(rule)))
			continue;
		rule.cmd = command;
		rc = last_failure(rc, write_failure(call(link, SIOCETHTOOL, &rule), "flow rules", err));
	}
	return rc;
}

int ethtool_ioctl_save(struct netlink *socket, const char *ifname, json_t **ret, struct error *err)
{
	const struct ethtool_link link = { netlink_fd(socket), ifname };
	json_auto_t *saved = json_object(), *rss = json_object(), *rules = json_object();
	int rc = save_fixed(&link, saved, err);

	rc = rc ?: save_link_modes(&link, saved, err);
	rc = rc ?: list_rss(&link, rss, err);
	rc = rc ?: list_rules(&link, rules, err);
	if (rc < 0)
		return rc;
	if (json_object_size(rss))
		json_object_set(saved, "rss", rss);
	if (json_object_size(rules))
		json_object_set(saved, "rules", rules);
	*ret = TAKE(saved);
	return 0;
}

int ethtool_ioctl_clear(struct netlink *socket, const char *ifname, const json_t *saved, struct error *err)
{
	const struct ethtool_link link = { netlink_fd(socket), ifname };
	json_auto_t *rules = json_object();
	int rc = list_rules(&link, rules, err);

	/* A context cannot be deleted while a rule leads to it. */
	rc = rc ?: send_rules(&link, ETHTOOL_SRXCLSRLDEL, rules, json_at(saved, "rules"), err);
	return rc ?: clear_rss(&link, json_at(saved, "rss"), err);
}

static int restore_rules(const struct ethtool_link *link, json_t *saved, struct error *err)
{
	json_auto_t *now = json_object();
	int rc = saved ? list_rules(link, now, err) : 0;

	return rc ?: send_rules(link, ETHTOOL_SRXCLSRLINS, saved, now, err);
}

int ethtool_ioctl_restore(struct netlink *socket, const char *ifname, const json_t *saved, struct error *err)
{
	const struct ethtool_link link = { netlink_fd(socket), ifname };
	int rc = restore_link_modes(&link, json_at(saved, "linkModes"), err);

	for (size_t i = 0; i < ARRAY_SIZE(fixed_settings); i++)
		rc = last_failure(rc, restore_fixed(&link, &fixed_settings[i],
						    json_object_get(saved, fixed_settings[i].key), err));
	rc = last_failure(rc, restore_rss(&link, json_at(saved, "rss"), err));
	return last_failure(rc, restore_rules(&link, json_at(saved, "rules"), err));
}
