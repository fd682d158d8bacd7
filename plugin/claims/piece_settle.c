#include "plugin/claims/piece_settle.h"

#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "plugin/apiserver/node.h"
#include "plugin/claims/address_markers.h"
#include "plugin/claims/piece_choice.h"
#include "plugin/config/node_selector.h"

#define PASSES 12        /* each of which lists what the other nodes hold */
#define TRIES_PER_PASS 6 /* After so many collisions, other nodes have overtaken the list. */

struct piece_goal {
	struct piece_outcome *outcome;
	bool assigned; /* The outcome's piece is the only one that will do. */
	bool done;
	json_t *object; /* the piece's, once the node has asked for it */
	bool confirmed;
	unsigned attempts;
};

struct piece_round {
	const struct claims_options *options;
	const struct piece_settlement *before;
	struct piece_settlement *result;
	struct piece_client client;
	struct piece_scene scene;
	struct piece_goal *goals; /* one for each outcome */
	struct ip *used;          /* the addresses that the node has in records or reservations */
	size_t used_count;
};

static void round_clear(struct piece_round *round)
{
	for (size_t i = 0; i < round->result->count; i++)
		json_decref(round->goals[i].object);
	free(round->goals);
	free(round->used);
	piece_client_clear(&round->client);
	piece_scene_clear(&round->scene);
}

void piece_settlement_free(struct piece_settlement *settlement)
{
	if (!settlement)
		return;
	node_config_unref(settlement->config);
	json_decref(settlement->terms);
	free(settlement->outcomes);
	free(settlement);
}

const struct piece_outcome *piece_outcome_of(const struct piece_settlement *settlement, const char *pool)
{
	for (size_t i = 0; settlement && i < settlement->count; i++) {
		if (text_equal(settlement->outcomes[i].pool->name, pool))
			return &settlement->outcomes[i];
	}
	return NULL;
}

json_t *piece_terms_of(const struct node_config *config, const json_t *node)
{
	json_t *selected = json_object();
	json_auto_t *labels = node_selector_labels(node);
	const struct address_pool *pool;

	for (size_t i = 0; (pool = node_config_pool_at(config, i)); i++) {
		if (pool->piece_prefix && address_pool_is_for_node(pool, labels))
			json_object_set_new(selected, pool->name, json_true());
	}
	return json_pack("{ss so so}", "uid", json_text_at(node, "metadata.uid") ?: "", "selected", selected,
			 "annotations", piece_annotations(node));
}

static bool same_piece(const struct ip *a, const struct ip *b)
{
	return a->prefix == b->prefix && ip_compare(a, b) == 0;
}

static int find_used(struct piece_round *round, struct error *err)
{
	const char *state_dir = round->options->state_dir;
	AUTO(drop_names) char **uids = NULL;
	int rc = record_list(state_dir, &uids, err);

	for (char **uid = uids; rc == 0 && *uid; uid++) {
		AUTO(drop_record) struct record *record = NULL;
		AUTO_FREE struct record_address *addresses = NULL;
		struct error unreadable; /* Its reservations speak for it. */

		if (record_load(state_dir, *uid, &record, &unreadable) < 0)
			continue;
		for (size_t i = record_addresses(record, &addresses); i-- > 0;)
			*APPEND(round->used, round->used_count) = addresses[i].ip;
	}
	for (size_t i = 0; i < round->scene.own.count; i++) {
		if (!round->scene.own.items[i].object)
			*APPEND(round->used, round->used_count) = round->scene.own.items[i].ip;
	}
	return rc;
}

static bool is_in_use(const struct piece_round *round, const struct ip *piece)
{
	for (size_t i = 0; i < round->used_count; i++) {
		if (ip_contains(piece, &round->used[i]))
			return true;
	}
	return false;
}

/* The piece that the node had of this pool at the last round, or NULL. */
static const struct ip *last_piece(const struct piece_round *round, const struct address_pool *pool)
{
	const struct piece_outcome *outcome = piece_outcome_of(round->before, pool->name);

	return outcome && outcome->rc == 0 ? &outcome->piece : NULL;
}

static bool is_kept(const struct piece_round *round, const struct holding *holding)
{
	for (size_t i = 0; i < round->result->count; i++) {
		if (round->goals[i].object && same_piece(&round->goals[i].outcome->piece, &holding->ip))
			return true;
	}
	return false;
}

/* A piece goes by its addresses, so a pool that is renamed keeps its pieces. Of several, the node keeps the
 * one that it has been drawing from, which is the newest. */
static void adopt(struct piece_round *round, struct piece_goal *goal)
{
	const struct address_pool *pool = goal->outcome->pool;
	const struct ip *last = last_piece(round, pool);
	const struct holding *best = NULL;

	for (size_t i = 0; i < round->scene.own.count; i++) {
		const struct holding *own = &round->scene.own.items[i];

		if (!own->object || is_kept(round, own) ||
		    !(goal->assigned ? same_piece(&own->ip, &goal->outcome->piece)
				     : piece_suits(pool, round->scene.node, &own->ip)))
			continue;
		if (!best || strcmp(own->created, best->created) > 0)
			best = own;
		if (last && same_piece(&own->ip, last)) {
			best = own;
			break;
		}
	}
	if (!best)
		return;
	goal->outcome->piece = best->ip;
	goal->object = json_incref(best->object);
	goal->confirmed = best->confirmed;
}

static void finish(struct piece_goal *goal, int rc)
{
	goal->outcome->rc = rc;
	goal->done = true;
}

static void set_goal(struct piece_round *round, struct piece_goal *goal)
{
	struct piece_outcome *outcome = goal->outcome;
	const char *name = outcome->pool->name, *node = round->scene.node;
	const json_t *terms = round->result->terms;
	int rc = json_object_get(json_at(terms, "selected"), name)
			 ? piece_assigned(outcome->pool, node, json_text_in(terms, "annotations", name),
					  &outcome->piece, &outcome->err)
			 : error_set(&outcome->err, -EPERM, "its nodeSelector does not select node %s", node);

	goal->assigned = rc > 0;
	if (rc < 0)
		finish(goal, rc);
	else
		adopt(round, goal);
}

static void note_node(void *context, const json_t *node)
{
	struct piece_scene *scene = context;
	const char *name = json_text_at(node, "metadata.name");

	if (name && !text_equal(name, scene->node))
		json_object_set_new(scene->nodes, name, piece_annotations(node));
}

static int list_nodes_once(struct piece_round *round, struct error *err)
{
	if (round->scene.nodes)
		return 0;
	round->scene.nodes = json_object();

	int rc = api_nodes_list(round->client.api, round->client.deadline, note_node, &round->scene, err);
	if (rc < 0)
		json_decref(TAKE(round->scene.nodes));
	return rc;
}

/* A mistake in an annotation, or a label that a new Node lacks, must not cost the node the piece that the
 * routers know. So it keeps an idle piece until it has the next, unless another node waits for it, as when
 * two trade theirs. */
static bool is_fallback(const struct piece_round *round, const struct holding *own)
{
	for (size_t i = 0; i < round->result->count; i++) {
		const struct piece_goal *goal = &round->goals[i];

		if (!goal->confirmed && own->confirmed &&
		    piece_suits(goal->outcome->pool, round->scene.node, &own->ip))
			return !piece_is_wanted(&round->scene, &own->ip);
	}
	return false;
}

static int release_surplus(struct piece_round *round, struct error *err)
{
	round->result->leaving = false;
	for (size_t i = 0; i < round->scene.own.count; i++) {
		struct holding *own = &round->scene.own.items[i];

		if (!own->object || is_kept(round, own))
			continue;
		if (is_in_use(round, &own->ip) || is_fallback(round, own)) {
			round->result->leaving = true;
			continue;
		}

		int rc = api_piece_release(&round->client, own->object, err);
		if (rc == -ESTALE) {
			round->result->leaving = true;
			continue;
		}
		if (rc < 0)
			return rc;
		log_info("gave back piece %s of address pool \"%s\"", ip_cidr(&own->ip).text, own->pool);
		json_decref(TAKE(own->object));
	}
	return 0;
}

/* The list of Nodes may be older than the piece, so the Node is looked up again. -EEXIST: it is there. */
static int reclaim(struct piece_round *round, const struct holding *left, struct error *err)
{
	json_auto_t *node = NULL;
	int rc = api_node_get(round->client.api, left->node, round->client.deadline, &node, err);

	if (rc == 0)
		note_node(&round->scene, node);
	if (rc != -ENOENT)
		return rc ?: -EEXIST;
	rc = api_piece_release(&round->client, left->object, err);
	/* The admission policy refuses until the garbage collector has taken the Node off the owners. */
	if (rc < 0)
		return rc == -ESTALE ? -EEXIST
				     : error_wrap(err, rc, "take over from deleted node %s", left->node);
	log_info("freed piece %s of node %s, which has been deleted", ip_cidr(&left->ip).text, left->node);
	return 0;
}

static bool is_free_for(const struct piece_round *round, const struct address_pool *pool,
			const struct ip *piece)
{
	struct error ignored;

	return piece_suits(pool, round->scene.node, piece) &&
	       piece_check_free(&round->scene, piece, true, &ignored) == 0;
}

/* If its object has been deleted, the node goes back to the piece that it had, or that its pods are in. */
static int pick(struct piece_round *round, struct piece_goal *goal, struct error *err)
{
	const struct address_pool *pool = goal->outcome->pool;
	const struct ip *last = last_piece(round, pool);
	struct ip *piece = &goal->outcome->piece;

	if (goal->assigned) {
		int rc = piece_check_free(&round->scene, piece, true, err);

		return rc < 0 ? error_wrap(err, rc, "the piece that node %s is assigned", round->scene.node)
			      : 0;
	}
	if (last && is_free_for(round, pool, last)) {
		*piece = *last;
		return 0;
	}
	for (size_t i = 0; i < round->used_count; i++) {
		*piece = ip_network(&round->used[i]);
		if (is_free_for(round, pool, piece))
			return 0;
	}
	return piece_choose(&round->scene, pool, goal->attempts++, piece, err);
}

static int write_piece(struct piece_round *round, struct piece_goal *goal, struct error *err)
{
	const struct piece_outcome *outcome = goal->outcome;
	struct address_pool view = address_pool_piece(outcome->pool, &outcome->piece);
	const struct piece_terms terms = { view.name, outcome->piece,
					   view.has_gateway ? &view.gateway : NULL };
	int rc = round->client.owners ? 0
				      : api_piece_find_owners(&round->client,
							      json_text_at(round->result->terms, "uid"), err);

	if (rc < 0)
		return rc;
	return goal->object ? api_piece_confirm(&round->client, &terms, goal->object, err)
			    : api_piece_ask(&round->client, &terms, &goal->object, err);
}

/* -EEXIST: another node was quicker. */
static int ask(struct piece_round *round, struct piece_goal *goal, struct error *err)
{
	const struct ip *piece = &goal->outcome->piece;
	int rc = pick(round, goal, err);

	for (size_t i = 0; rc == 0 && i < round->scene.others.count; i++) {
		if (networks_overlap(&round->scene.others.items[i].ip, piece))
			rc = reclaim(round, &round->scene.others.items[i], err);
	}
	rc = rc ?: write_piece(round, goal, err);
	if (rc == -EEXIST)
		string_set_add(&round->scene.refused, ip_cidr(piece).text);
	return rc;
}

static int keep(struct piece_round *round, struct piece_goal *goal, struct error *err)
{
	int rc = write_piece(round, goal, err);

	if (rc < 0)
		return rc;
	if (!goal->confirmed)
		log_info("this node has piece %s of address pool \"%s\"", ip_cidr(&goal->outcome->piece).text,
			 goal->outcome->pool->name);
	goal->confirmed = true;
	finish(goal, 0);
	return 0;
}

/* The scene's list of the other nodes' holdings is younger than the goal's object. */
static int advance(struct piece_round *round, struct piece_goal *goal, struct error *err)
{
	if (goal->object && piece_check_free(&round->scene, &goal->outcome->piece, false, err) == 0)
		return keep(round, goal, err);

	int rc = goal->object ? api_piece_release(&round->client, goal->object, err) : 0;

	if (rc < 0)
		return rc;
	json_decref(TAKE(goal->object));
	rc = list_nodes_once(round, err);
	for (int tries = 0; rc == 0 && !goal->object && tries < TRIES_PER_PASS; tries++) {
		rc = ask(round, goal, err);
		rc = rc == -EEXIST ? 0 : rc;
	}
	return rc;
}

static bool is_settled(const struct piece_round *round)
{
	for (size_t i = 0; i < round->result->count; i++) {
		if (!round->goals[i].done)
			return false;
	}
	return true;
}

static int run_pass(struct piece_round *round, struct error *err)
{
	bool listed = false;

	string_set_clear(&round->scene.refused);
	for (size_t i = 0; i < round->result->count; i++) {
		struct piece_goal *goal = &round->goals[i];
		struct error *own_err = &goal->outcome->err;

		if (goal->done)
			continue;

		int rc = listed || goal->confirmed
				 ? 0
				 : api_holdings_list(&round->client, false, &round->scene.others, err);
		if (rc < 0)
			return rc;
		listed |= !goal->confirmed;
		rc = goal->confirmed ? keep(round, goal, own_err) : advance(round, goal, own_err);
		if (rc < 0)
			finish(goal, rc == -EPERM ? -EACCES : rc);
	}
	return 0;
}

static int run_round(struct piece_round *round, struct error *err)
{
	int rc = api_holdings_list(&round->client, true, &round->scene.own, err);

	rc = rc ?: find_used(round, err);
	for (size_t i = 0; rc == 0 && i < round->result->count; i++)
		set_goal(round, &round->goals[i]);
	rc = rc ?: release_surplus(round, err); /* What it frees may be what it needs. */
	for (int pass = 0; rc == 0 && pass < PASSES && !is_settled(round); pass++)
		rc = run_pass(round, err);
	return rc ?: release_surplus(round, err);
}

int piece_settle(const struct claims_options *options, struct node_config *config, const json_t *node,
		 const struct piece_settlement *before, msec_t deadline, struct piece_settlement **ret,
		 struct error *err)
{
	AUTO(drop_piece_settlement) struct piece_settlement *result = xcalloc(1, sizeof(*result));
	const struct address_pool *pool;

	result->config = node_config_ref(config);
	result->terms = piece_terms_of(config, node);
	for (size_t i = 0; (pool = node_config_pool_at(config, i)); i++) {
		if (pool->piece_prefix)
			APPEND(result->outcomes, result->count)->pool = pool;
	}

	AUTO(round_clear)
	struct piece_round round = { options,
				     before,
				     result,
				     { options->api, options->host.driver, options->host.node,
				       .deadline = deadline },
				     { .node = options->host.node },
				     .goals = xcalloc(result->count + 1, sizeof(*round.goals)) };

	for (size_t i = 0; i < result->count; i++)
		round.goals[i].outcome = &result->outcomes[i];

	int rc = run_round(&round, err);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < result->count; i++) {
		if (!round.goals[i].done)
			finish(&round.goals[i], error_set(&result->outcomes[i].err, -EAGAIN,
							  "other nodes keep taking the piece that node %s "
							  "asks for",
							  options->host.node));
	}
	*ret = TAKE(result);
	return 0;
}
