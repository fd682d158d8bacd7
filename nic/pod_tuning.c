#include "nic/pod_tuning.h"

#include "base/json.h"
#include "netlink/ethtool.h"
#include "nic/link_retry.h"

static int check_gso(const json_t *link, int size, struct error *err)
{
	json_int_t limit = json_int_at(link, "tsoMaxSize", LINK_USUAL_OFFLOAD_SIZE);

	return size > limit ? error_set(err, -ERANGE, "%d is above the driver's maximum of %lld", size, limit)
			    : 0;
}

static int check_ethtool(const struct claimed_nic *nic, const struct link *link, struct error *err)
{
	static const char *const keys[] = { "privateFlags", "channels", "rings" };
	const json_t *ethtool = json_at(nic->settings->json, "interface.ethtool");

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		int rc = ethtool_tune(link->index, keys[i], json_at(ethtool, keys[i]), true, err);

		if (rc < 0)
			return error_wrap(err, link_in_reset(nic->host->route, link->index, rc, err),
					  "interface.ethtool.%s", keys[i]);
	}
	return 0;
}

int pod_tuning_check(const struct claimed_nic *nic, const struct link *link, struct error *err)
{
	int size = nic->settings->interface.gso_max_size;
	json_auto_t *found = NULL;
	int rc = size > 0 ? link_json_get(nic->host->route, link->index, &found, err) : 0;

	rc = rc ?: check_gso(found, size, err);
	if (rc < 0)
		return error_wrap(err, rc, "interface.gsoMaxSize");
	/* A child has a driver of its own. */
	rc = nic->mode->link == LINK_MOVED ? check_ethtool(nic, link, err) : 0;
	return rc == -EAGAIN ? -EINPROGRESS : rc;
}

static int read_link(const struct pod_setup *setup, json_t **ret, struct error *err)
{
	return link_json_get(setup->nic->pod->route, setup->link->index, ret, err);
}

static bool has_size(const json_t *link, const char *key, int size)
{
	return json_int_at(link, key, LINK_USUAL_OFFLOAD_SIZE) == size;
}

/* Above 64 KiB, IPv4 has a size of its own. The kernel ignores one that it does not know: IPv4's before Linux
 * 6.3, and GRO's before 5.17. */
static int set_size(const struct pod_setup *setup, const json_t *link, const char *key, const char *ipv4_key,
		    int size, struct error *err)
{
	json_auto_t *after = NULL;

	if (has_size(link, key, size) && has_size(link, ipv4_key, size))
		return 0;

	int rc = link_change(setup->nic->pod->route, setup->link->index,
			     json_pack("{s:i, s:i}", key, size, ipv4_key, size), err);
	rc = rc ?: read_link(setup, &after, err);
	if (rc == 0 && !has_size(after, key, size))
		rc = error_set(err, -EOPNOTSUPP, "this kernel has no such setting");
	return rc < 0 ? error_wrap(err, rc, "set it to %d", size) : 0;
}

int pod_tuning_gso(const struct pod_setup *setup, struct error *err)
{
	int size = setup->config->settings->interface.gso_max_size;
	json_auto_t *link = NULL;
	int rc = read_link(setup, &link, err);

	rc = rc ?: check_gso(link, size, err);
	return rc ?: set_size(setup, link, "gsoMaxSize", "gsoIpv4MaxSize", size, err);
}

int pod_tuning_gro(const struct pod_setup *setup, struct error *err)
{
	int size = setup->config->settings->interface.gro_max_size;
	json_auto_t *link = NULL;
	int rc = read_link(setup, &link, err);

	return rc ?: set_size(setup, link, "groMaxSize", "groIpv4MaxSize", size, err);
}

int pod_tuning_tx_queue_length(const struct pod_setup *setup, struct error *err)
{
	return link_change(
		setup->nic->pod->route, setup->link->index,
		json_pack("{s:i}", "txQueueLength", setup->config->settings->interface.tx_queue_length), err);
}

static int set_flag(const struct pod_setup *setup, const char *key, bool on, struct error *err)
{
	json_auto_t *link = NULL;
	int rc = read_link(setup, &link, err);

	if (rc < 0 || json_true_at(link, key) == on)
		return rc;
	return link_change(setup->nic->pod->route, setup->link->index, json_pack("{s:b}", key, on), err);
}

int pod_tuning_promiscuous(const struct pod_setup *setup, struct error *err)
{
	return set_flag(setup, "promisc", setup->config->settings->interface.promiscuous, err);
}

int pod_tuning_all_multicast(const struct pod_setup *setup, struct error *err)
{
	return set_flag(setup, "allMulticast", setup->config->settings->interface.all_multicast, err);
}

int pod_tuning_private_flags(const struct pod_setup *setup, struct error *err)
{
	return ethtool_tune(setup->link->index, "privateFlags",
			    setup->config->settings->interface.ethtool.private_flags, false, err);
}

int pod_tuning_channels(const struct pod_setup *setup, struct error *err)
{
	return ethtool_tune(setup->link->index, "channels",
			    setup->config->settings->interface.ethtool.channels, false, err);
}

int pod_tuning_rings(const struct pod_setup *setup, struct error *err)
{
	return ethtool_tune(setup->link->index, "rings", setup->config->settings->interface.ethtool.rings,
			    false, err);
}
