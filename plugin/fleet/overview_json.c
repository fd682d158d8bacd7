/* The overview as a document, which docs/status.md describes. Members may be added, but never changed. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/yaml.h"
#include "plugin/fleet/overview.h"

static void set_figure(json_t *object, const char *key, int64_t figure, bool known)
{
	if (known)
		json_object_set_new(object, key, json_integer(figure));
}

/* Adds the counts to the object, and returns it. */
static json_t *with_counts(const struct overview *overview, json_t *object,
			   const struct device_counts *counts)
{
	bool claims_read = !overview->census->unread[CENSUS_CLAIMS];

	set_figure(object, "devices", counts->devices, true);
	set_figure(object, "free", counts->free, claims_read);
	set_figure(object, "held", counts->held, claims_read);
	set_figure(object, "unhealthy", counts->unhealthy, true);
	set_figure(object, "cordoned", counts->cordoned, true);
	set_figure(object, "withheld", counts->withheld, true);
	return object;
}

static json_t *problem_entry(const struct overview *overview, size_t index)
{
	const struct fleet_problem *problem = &overview->problems.items[index];
	json_t *entry = json_pack("{ss ss ss* ss* ss* ss* ss}", "severity",
				  problem->kind < PROBLEM_FIRST_WARNING ? "error" : "warning", "kind",
				  problem_kind_names[problem->kind], "node",
				  problem->node ? problem->node->name : NULL, "rail", problem->rail, "port",
				  problem->port, "pool", problem->pool ? problem->pool->name : NULL,
				  "message", problem->text);

	set_figure(entry, "claims", problem->claim_count, problem->claim_count);
	return entry;
}

static json_t *rail_entry(const struct overview *overview, size_t index)
{
	const struct overview_rail *rail = &overview->rails[index];

	return with_counts(overview,
			   json_pack("{ss sI}", "name", rail->name, "nodes", (json_int_t)rail->nodes),
			   &rail->counts);
}

static json_t *pool_entry(const struct overview *overview, size_t index)
{
	const struct census_pool *pool = overview->pools[index];
	bool read = !overview->census->unread[CENSUS_ADDRESSES];
	json_t *entry = json_pack("{ss ss*}", "name", pool->name, "subnet", pool->subnet);

	set_figure(entry, pool->piece_count ? "pieceSize" : "size", pool->size, pool->subnet);
	set_figure(entry, "used", pool->used, read);
	set_figure(entry, "pieces", pool->piece_count, pool->piece_count);
	set_figure(entry, "piecesTaken", pool->pieces_taken,
		   read && (pool->piece_count || pool->pieces_taken));
	set_figure(entry, "piecesFull", pool->pieces_full, read && pool->piece_count);
	return entry;
}

static json_t *device_entry(const struct overview *overview, const struct census_device *device)
{
	json_t *entry = json_pack("{ss ss ss ss ss* ss* ss*}", "name", device->name, "rail", device->rail,
				  "port", device->port, "state", overview_state(overview, device), "reason",
				  device->reason, "model", device->model, "firmware", device->firmware);

	set_figure(entry, "speedMbps", device->speed_mbps, device->speed_mbps);
	set_figure(entry, "pcieWidth", device->pcie_width, device->pcie_width);
	set_figure(entry, "maxMtu", device->max_mtu, device->max_mtu);
	set_figure(entry, "maxClaims", device->room, device->room > 1);
	return entry;
}

static json_t *claim_entry(const struct census_claim *claim)
{
	json_t *pods = json_array();

	CENSUS_EACH(pod, claim->pods, claim->pod_count)
		json_array_append_new(pods, json_string(*pod));
	return json_pack("{ss ss so s[]}", "namespace", claim->namespace, "name", claim->name, "pods", pods,
			 "devices");
}

static json_t *claim_entries(const struct overview *overview, const struct census_node *node)
{
	const struct census_claim *last = NULL;
	json_t *claims = json_array(), *entry = NULL;

	CENSUS_EACH(use, node->uses, node->use_count) {
		if (!overview_shows_use(overview, node, use))
			continue;
		if (use->claim != last) {
			entry = claim_entry(last = use->claim);
			json_array_append_new(claims, entry);
		}
		json_array_append_new(json_ensure_array(entry, use->admin ? "adminDevices" : "devices"),
				      json_string(use->device));
	}
	return claims;
}

static json_t *node_entry(const struct overview *overview, size_t index)
{
	const struct overview_row *row = &overview->rows[index];
	const struct census_node *node = row->node;
	json_t *devices = json_array(), *pieces = json_array();

	CENSUS_EACH(device, node->devices, node->device_count) {
		if (overview_shows_device(overview, device))
			json_array_append_new(devices, device_entry(overview, device));
	}
	CENSUS_EACH(piece, node->pieces, node->piece_count) {
		if (piece->subnet)
			json_array_append_new(pieces,
					      json_pack("{ss ss sI}", "pool", piece->pool->name, "subnet",
							piece->subnet, "used", (json_int_t)piece->used));
	}
	return json_pack("{ss sI so so so so}", "name", node->name, "problems",
			 (json_int_t)row->problem_count, "counts",
			 with_counts(overview, json_object(), &row->counts), "devices", devices, "claims",
			 claim_entries(overview, node), "pieces", pieces);
}

static json_t *head_of(const struct overview *overview)
{
	json_t *unread = json_array();
	json_t *summary = json_pack("{sI sI sI sI}", "nodes", (json_int_t)overview->row_count, "otherNodes",
				    (json_int_t)overview->other_nodes, "errors", (json_int_t)overview->errors,
				    "warnings", (json_int_t)(overview->problems.count - overview->errors));

	for (enum census_part part = 0; part < CENSUS_PARTS; part++) {
		if (overview->census->unread[part])
			json_array_append_new(unread,
					      json_pack("{ss ss}", "resource", census_part_names[part],
							"message", overview->census->unread[part]));
	}
	return json_pack("{so so}", "summary", with_counts(overview, summary, &overview->counts), "unread",
			 unread);
}

struct document_list {
	const char *key;
	size_t count;
	json_t *(*entry)(const struct overview *overview, size_t index);
};

static int write_yaml_list(const struct overview *overview, const struct document_list *list, FILE *out,
			   struct error *err)
{
	int rc = 0;

	fprintf(out, "%s:%s\n", list->key, list->count ? "" : " []");
	for (size_t i = 0; rc == 0 && i < list->count; i++) {
		json_auto_t *item = json_pack("[o]", list->entry(overview, i));

		rc = yaml_print(out, item, err);
	}
	return rc;
}

/* An entry has a line of its own. */
static void write_json_list(const struct overview *overview, const struct document_list *list, FILE *out)
{
	fprintf(out, ",\n\"%s\": [", list->key);
	for (size_t i = 0; i < list->count; i++) {
		json_auto_t *entry = list->entry(overview, i);
		AUTO_FREE char *text = json_dumps(entry, 0);

		fprintf(out, "%s\n  %s", i ? "," : "", text);
	}
	fputs(list->count ? "\n]" : "]", out);
}

int overview_write(const struct overview *overview, bool yaml, FILE *out, struct error *err)
{
	const struct document_list lists[] = {
		{ "problems", overview->problems.count, problem_entry },
		{ "rails", overview->rail_count, rail_entry },
		{ "pools", overview->pool_count, pool_entry },
		{ "nodes", overview->row_count, node_entry },
	};
	json_auto_t *head = head_of(overview);

	if (yaml) {
		int rc = yaml_print(out, head, err);

		for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
			rc = rc ?: write_yaml_list(overview, &lists[i], out, err);
		return rc;
	}
	fputc('{', out);
	json_dumpf(head, out, JSON_EMBED);
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		write_json_list(overview, &lists[i], out);
	fputs("}\n", out);
	return 0;
}
