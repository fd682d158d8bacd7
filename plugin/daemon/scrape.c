#include "plugin/daemon/scrape.h"

#include "base/json.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/text.h"
#include "cdi/spec.h"
#include "nic/counters.h"
#include "nic/nic.h"
#include "plugin/claims/pool_use.h"
#include "plugin/inventory/port_metrics.h"
#include "plugin/kubelet/pod_resources.h"

#define KUBELET_WAIT 2000
#define USER_LABELS "namespace", "pod", "container", "claim", "request", "device"

static const struct metric build_info = {
	"nicdra_build_info", "gauge", "The version, as a label.", { "version" }
};
static const struct metric ready = { "nicdra_ready", "gauge", "Whether /readyz succeeds.", { NULL } };
static const struct metric config_ok = {
	"nicdra_config_ok", "gauge", "Whether the node config's file is the one in force.", { NULL }
};
static const struct metric devices = { "nicdra_devices", "gauge", "Devices by state.", { "state" } };
static const struct metric claims = {
	"nicdra_claims", "gauge", "Claims with a record, by state.", { "state" }
};
static const struct metric missing = { "nicdra_group_devices_missing",
				       "gauge",
				       "How many devices a group lacks of its expect.devices.",
				       { "group" } };
static const struct metric pool_size = { "nicdra_pool_addresses",
					 "gauge",
					 "The addresses of a pool, or of this node's piece of it.",
					 { "pool", "scope" } };
static const struct metric pool_used = { "nicdra_pool_addresses_used",
					 "gauge",
					 "A pool's addresses that this node's claims have.",
					 { "pool", "scope" } };
static const struct metric pool_pieces = {
	"nicdra_pool_pieces", "gauge", "The pieces that a perNode pool is cut into.", { "pool" }
};
static const struct metric pool_piece_held = {
	"nicdra_pool_piece_held", "gauge", "Whether this node has a piece of a perNode pool.", { "pool" }
};
static const struct metric healthy = {
	"nicdra_device_healthy", "gauge", "Whether a claimed device is healthy.", { USER_LABELS }
};
static const struct metric rdma_events = { "nicdra_device_rdma_total",
					   "counter",
					   "A claimed device's RDMA port counters, under the kernel's names.",
					   { USER_LABELS, "rdma_port", "counter" } };

#define LINK_FAMILY(key, name, help)                                                                         \
	{                                                                                                    \
		key,                                                                                         \
		{                                                                                            \
			"nicdra_device_" name "_total", "counter", help,                                     \
			{                                                                                    \
				USER_LABELS                                                                  \
			}                                                                                    \
		}                                                                                            \
	}
static const struct link_family {
	const char *key;
	struct metric metric;
} link_families[] = {
	LINK_FAMILY("link.rx_bytes", "receive_bytes", "Bytes that a claimed link received."),
	LINK_FAMILY("link.tx_bytes", "transmit_bytes", "Bytes that a claimed link sent."),
	LINK_FAMILY("link.rx_packets", "receive_packets", "Packets that a claimed link received."),
	LINK_FAMILY("link.tx_packets", "transmit_packets", "Packets that a claimed link sent."),
	LINK_FAMILY("link.rx_errors", "receive_errors", "Bad packets that a claimed link received."),
	LINK_FAMILY("link.tx_errors", "transmit_errors", "Packets that a claimed link failed to send."),
	LINK_FAMILY("link.rx_dropped", "receive_drops", "Received packets that a claimed link dropped."),
	LINK_FAMILY("link.tx_dropped", "transmit_drops",
		    "Packets that a claimed link dropped before sending."),
};

static void print_one(FILE *out, const struct metric *metric, const char *label, double value)
{
	metrics_print_heading(out, metric);
	metrics_print_sample(out, metric, LABELS(label), value);
}

static void print_states(FILE *out, const struct metric *metric, json_t *counts)
{
	const char *state;
	json_t *count;

	metrics_print_heading(out, metric);
	json_object_foreach(counts, state, count)
		metrics_print_sample(out, metric, LABELS(state), json_number_value(count));
}

static void tally(json_t *counts, const char *state)
{
	json_object_set_new(counts, state, json_integer(json_int_at(counts, state, 0) + 1));
}

static const char *device_state(const struct device *device)
{
	if (device->withheld)
		return "withheld";
	if (device->unhealthy)
		return "unhealthy";
	return device->held ? "claimed" : device->cordoned ? "cordoned" : "free";
}

static void print_devices(FILE *out, const struct device_list *list)
{
	json_auto_t *counts = json_pack("{si si si si si}", "free", 0, "claimed", 0, "unhealthy", 0,
					"cordoned", 0, "withheld", 0);

	for (size_t i = 0; list && i < list->count; i++)
		tally(counts, device_state(list->devices[i]));
	print_states(out, &devices, counts);
}

static void print_missing(FILE *out, const struct node_config *config, const struct device_list *list)
{
	const struct group *group;

	metrics_print_heading(out, &missing);
	for (size_t i = 0; list && (group = node_config_group_at(config, i)); i++) {
		const struct shortfall *gap =
			shortfall_find(list->shortfalls, list->shortfall_count, group->name);

		if (group->expect.devices)
			metrics_print_sample(out, &missing, LABELS(group->name),
					     gap ? gap->expected - gap->found : 0);
	}
}

static void print_pools(FILE *out, const struct pool_uses *uses)
{
	const struct metric *families[] = { &pool_size, &pool_used, &pool_pieces, &pool_piece_held };

	for (size_t f = 0; f < ARRAY_SIZE(families); f++) {
		bool of_pieces = families[f] == &pool_pieces || families[f] == &pool_piece_held;

		metrics_print_heading(out, families[f]);
		for (size_t i = 0; i < uses->count; i++) {
			const struct pool_use *use = &uses->items[i];
			bool per_node = use->pool->piece_prefix;
			const uint64_t values[] = { use->size, string_set_count(&use->addresses),
						    per_node ? address_pool_piece_count(use->pool) : 0,
						    use->has_piece };

			if (of_pieces ? per_node : use->size > 0)
				metrics_print_sample(out, families[f],
						     LABELS(use->pool->name, per_node ? "node" : "cluster"),
						     (double)values[f]);
		}
	}
}

/* Adds a row for each device to rows, and returns the claim's state. */
static const char *add_rows(const struct record *record, const json_t *users, const struct device_list *list,
			    json_t *rows)
{
	bool attached = false;

	for (size_t i = 0; i < record->device_count; i++) {
		const struct record_device *device = &record->devices[i];
		const struct device *now = list ? device_list_find(list, device->name) : NULL;
		AUTO_FREE char *id = cdi_device_id(record, device);
		const json_t *user = json_object_get(users, id);
		json_t *row = nic_counters(record, device);

		json_set_text(row, "namespace", record->namespace);
		json_set_text(row, "pod",
			      json_text_at(user, "pod") ?: (record->pod_count ? record->pods[0].name : NULL));
		json_set_text(row, "container", json_text_at(user, "container"));
		json_set_text(row, "claim", record->name);
		json_set_text(row, "request", device->key);
		json_set_text(row, "device", device->offer);
		json_object_set_new(row, "healthy", json_integer(now && !now->unhealthy));
		json_array_append_new(rows, row);
		attached |= nic_is_attached(record, device);
	}
	return attached ? "attached" : "prepared";
}

/* A family's samples must stand together, so the claims are first gathered as rows. */
static json_t *gather(FILE *out, const struct daemon *daemon, const struct node_config *config,
		      const struct device_list *list)
{
	const struct daemon_options *options = daemon->options;
	struct claims *started = daemon->offering ? daemon->claims : NULL; /* The port opens before it. */
	AUTO(pool_uses_clear) struct pool_uses pools = pool_uses_new(started, config);
	json_auto_t *counts = json_pack("{si si si}", "prepared", 0, "attached", 0, "unreadable", 0);
	AUTO(drop_names) char **uids = NULL;
	json_auto_t *users = NULL;
	json_t *rows = json_array();
	struct error err;

	if (record_list(options->state_dir, &uids, &err) < 0) {
		log_warn("metrics: %s", err.text);
		return rows;
	}
	if (*uids &&
	    pod_resources_claim_users(options->kubelet_dir, clock_now() + KUBELET_WAIT, &users, &err) < 0)
		log_debug("metrics: %s", err.text);
	for (char **uid = uids; *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;
		int rc = record_load(options->state_dir, *uid, &record, &err);

		if (rc != -ENOENT)
			tally(counts, rc < 0 ? "unreadable" : add_rows(record, users, list, rows));
		if (rc == 0)
			pool_uses_add(&pools, config, record);
	}
	print_states(out, &claims, counts);
	print_pools(out, &pools);
	return rows;
}

static void print_row(FILE *out, const struct metric *metric, const json_t *row, const json_t *value,
		      const char *port, const char *counter)
{
	const char *values[] = { USER_LABELS, port, counter };

	for (size_t i = 0; i < ARRAY_SIZE(values) - 2; i++)
		values[i] = json_text_at(row, values[i]);
	if (value)
		metrics_print_sample(out, metric, values, json_number_value(value));
}

static void print_family(FILE *out, const struct metric *metric, const json_t *rows, const char *key)
{
	const json_t *row;
	size_t i;

	metrics_print_heading(out, metric);
	json_array_foreach(rows, i, row)
		print_row(out, metric, row, json_at(row, key), NULL, NULL);
}

static void print_rdma(FILE *out, const json_t *row)
{
	json_t *port, *value;
	const char *counter;
	size_t i;

	json_array_foreach(json_at(row, "rdma"), i, port) {
		AUTO_FREE char *name =
			xasprintf("%s:%lld", json_text_at(port, "device"), json_int_at(port, "port", 1));

		json_object_foreach(json_at(port, "counters"), counter, value)
			print_row(out, &rdma_events, row, value, name, counter);
	}
}

void scrape_print(FILE *out, const struct daemon *daemon)
{
	AUTO(drop_node_config) struct node_config *config = NULL;
	AUTO(drop_device_list) struct device_list *list = inventory_list(daemon->inventory, &config);

	print_one(out, &build_info, NICDRA_VERSION, 1);
	print_one(out, &ready, NULL, !daemon_why_unready(daemon));
	print_one(out, &config_ok, NULL, !daemon->config_refused);
	metrics_print_kept(out);
	print_devices(out, list);
	print_missing(out, config, list);
	port_metrics_print(out, daemon->options->sysfs_root, list);

	json_auto_t *rows = gather(out, daemon, config, list);

	print_family(out, &healthy, rows, "healthy");
	for (size_t i = 0; i < ARRAY_SIZE(link_families); i++)
		print_family(out, &link_families[i].metric, rows, link_families[i].key);
	metrics_print_heading(out, &rdma_events);
	for (size_t i = 0; i < json_array_size(rows); i++)
		print_rdma(out, json_array_get(rows, i));
}
