#include "plugin/claims/pieces.h"

#include <sys/eventfd.h>
#include <sys/param.h>

#include "base/background_task.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/workers.h"
#include "plugin/apiserver/node.h"
#include "plugin/apiserver/piece_reservation.h"
#include "plugin/claims/address_markers.h"
#include "plugin/claims/address_sweep.h"
#include "plugin/claims/piece_settle.h"
#include "plugin/config/node_selector.h"

#define ROUND_TIME 60000
#define RETRY_FIRST 1000 /* The waits for another round, while a piece is missing or the watch is broken. */
#define RETRY_LIMIT 60000
#define REPAIR_FIRST 20 /* Repairs slow down while they keep being needed. */
#define REPAIR_LIMIT 5000
#define CALM_TIME 30000

struct pieces {
	struct claims *claims;
	const struct claims_options *options;
	struct node_config *noticed_config;
	struct background_task *task; /* NULL until a config has a perNode pool */
	int wake_fd;                  /* ends the wait on the watch */
	atomic_bool stopping;

	pthread_mutex_t turn; /* Whoever runs a round holds it. */
	atomic_uint rounds_begun;

	pthread_mutex_t mutex;
	struct piece_settlement *settled; /* or NULL; replaced with both mutexes held */
	unsigned settled_round;
	bool doubted; /* A piece that it shows has turned out to be gone. */

	/* The task's own. */
	struct watcher *watcher;
	bool disturbed;
	msec_t retry_backoff, repair_backoff, repaired_at;
};

struct pieces *pieces_new(struct claims *claims)
{
	struct pieces *pieces = xcalloc(1, sizeof(*pieces));

	pieces->claims = claims;
	pieces->options = &claims->options;
	pieces->wake_fd = -1;
	pthread_mutex_init(&pieces->turn, NULL);
	pthread_mutex_init(&pieces->mutex, NULL);
	return pieces;
}

void pieces_free(struct pieces *pieces)
{
	if (!pieces)
		return;
	pieces->stopping = true;
	if (pieces->task)
		eventfd_write(pieces->wake_fd, 1);
	background_task_stop(pieces->task);
	watcher_free(pieces->watcher);
	piece_settlement_free(pieces->settled);
	node_config_unref(pieces->noticed_config);
	drop_fd(&pieces->wake_fd);
	free(pieces);
}

static bool has_pieces(const struct node_config *config)
{
	const struct address_pool *pool;

	for (size_t i = 0; config && (pool = node_config_pool_at(config, i)); i++) {
		if (pool->piece_prefix)
			return true;
	}
	return false;
}

static struct node_config *present_config(const struct pieces *pieces)
{
	struct node_config *config = NULL;

	device_list_unref(inventory_list(pieces->options->inventory, &config));
	return config;
}

static struct piece_client client_of(const struct pieces *pieces, msec_t deadline)
{
	const struct claims_options *options = pieces->options;

	return (struct piece_client){ options->api, options->host.driver, options->host.node,
				      .deadline = deadline };
}

static int get_node(const struct pieces *pieces, msec_t deadline, json_t **ret, struct error *err)
{
	return api_node_get(pieces->options->api, pieces->options->host.node, deadline, ret, err);
}

static bool lacks_piece(const struct piece_outcome *outcome)
{
	return outcome->rc < 0 && outcome->rc != -EPERM;
}

static void log_troubles(const struct piece_settlement *now, const struct piece_settlement *before)
{
	for (size_t i = 0; i < now->count; i++) {
		const struct piece_outcome *outcome = &now->outcomes[i];
		const struct piece_outcome *earlier = piece_outcome_of(before, outcome->pool->name);

		if (lacks_piece(outcome) && outcome->rc != -ECANCELED && outcome->rc != -ESTALE &&
		    !(earlier && lacks_piece(earlier) && text_equal(earlier->err.text, outcome->err.text)))
			log_warn("address pool \"%s\": %s", outcome->pool->name, outcome->err.text);
	}
}

static bool was_overtaken(const struct piece_settlement *settlement)
{
	for (size_t i = 0; i < settlement->count; i++) {
		if (settlement->outcomes[i].rc == -ESTALE)
			return true;
	}
	return false;
}

/* The caller has the turn. The config and the Node are read only now, so that neither is out of date. */
static int settle_once(struct pieces *pieces, msec_t deadline, struct error *err)
{
	unsigned number = ++pieces->rounds_begun;
	AUTO(drop_node_config) struct node_config *config = present_config(pieces);
	AUTO(drop_piece_settlement) struct piece_settlement *now = NULL;
	json_auto_t *node = NULL;
	int rc = config ? get_node(pieces, deadline, &node, err)
			: error_set(err, -EAGAIN, "the node config is not in force yet");

	rc = rc ?: piece_settle(pieces->options, config, node, pieces->settled, deadline, &now, err);
	if (rc != 0)
		return rc;
	log_troubles(now, pieces->settled);

	WITH_MUTEX(&pieces->mutex);
	piece_settlement_free(pieces->settled);
	pieces->settled = TAKE(now);
	pieces->settled_round = number;
	pieces->doubted = false;
	return 0;
}

/* Ends with a settlement from a round that began after this call, which callers that overlap share. */
static int settle(struct pieces *pieces, msec_t deadline, struct error *err)
{
	unsigned earlier = pieces->rounds_begun;
	msec_t pause = 0;

	while (pthread_mutex_trylock(&pieces->turn) != 0) {
		if (clock_until(deadline) == 0)
			return error_set(err, -EAGAIN,
					 "the API server has yet to say which piece is this node's");
		workers_sleep(clock_backoff(&pause, 5, 100));
	}

	int rc = pieces->settled_round > earlier ? 0 : settle_once(pieces, deadline, err);
	for (int tries = 0; rc == 0 && tries < 3 && was_overtaken(pieces->settled); tries++)
		rc = settle_once(pieces, deadline, err);
	pthread_mutex_unlock(&pieces->turn);
	return rc;
}

/* The caller holds the mutex. */
static bool is_current(const struct pieces *pieces, const json_t *node)
{
	json_auto_t *terms = pieces->settled ? piece_terms_of(pieces->settled->config, node) : NULL;

	return terms && json_equal(terms, pieces->settled->terms);
}

static void on_node(void *context, const json_t *node, bool deleted)
{
	struct pieces *pieces = context;
	WITH_MUTEX(&pieces->mutex);

	pieces->disturbed |= !deleted && !is_current(pieces, node);
}

static void on_holding(void *context, const json_t *object, bool deleted)
{
	struct pieces *pieces = context;
	WITH_MUTEX(&pieces->mutex);

	if (object_is_piece(object))
		pieces->disturbed |= deleted || piece_lacks_an_owner(object);
	else
		pieces->disturbed |= deleted && pieces->settled && pieces->settled->leaving;
}

static int start_watching(struct pieces *pieces, struct error *err)
{
	const struct piece_client client = client_of(pieces, NEVER);
	AUTO(drop_watcher) struct watcher *watcher = watcher_new(client.api);
	AUTO_FREE char *path = xasprintf("/api/v1/nodes?fieldSelector=metadata.name%%3D%s", client.node);
	int rc = api_holdings_watch(&client, watcher, on_holding, pieces, err);

	rc = rc ?: watcher_add(watcher, &(struct watch_options){ path, client.node, on_node, pieces }, err);
	if (rc == 0)
		pieces->watcher = TAKE(watcher);
	return rc;
}

/* Returns how long to wait further before the next round. */
static msec_t await_change(struct pieces *pieces, msec_t deadline)
{
	struct error err;
	int rc = watcher_await_news(pieces->watcher, &pieces->disturbed, &pieces->stopping, pieces->wake_fd,
				    deadline, &err);

	if (rc < 0) {
		log_debug("cannot watch the node's pieces: %s", err.text);
		watcher_free(TAKE(pieces->watcher));
	} else if (!pieces->disturbed) {
		return 0;
	}
	if (clock_now() - pieces->repaired_at > CALM_TIME)
		pieces->repair_backoff = 0;
	pieces->repaired_at = clock_now();
	return clock_backoff(&pieces->repair_backoff, rc < 0 ? RETRY_FIRST : REPAIR_FIRST, REPAIR_LIMIT);
}

enum piece_need { PIECES_NONE, PIECES_KEPT, PIECES_MISSING };

static enum piece_need need_of(struct pieces *pieces)
{
	WITH_MUTEX(&pieces->mutex);
	const struct piece_settlement *settled = pieces->settled;

	if (!settled)
		return PIECES_MISSING;
	for (size_t i = 0; i < settled->count; i++) {
		if (lacks_piece(&settled->outcomes[i]))
			return PIECES_MISSING;
	}
	return settled->count > 0 || settled->leaving ? PIECES_KEPT : PIECES_NONE;
}

static int run(void *context, struct error *err)
{
	struct pieces *pieces = context;
	AUTO(drop_node_config) struct node_config *config = present_config(pieces);
	struct error unwatched;
	eventfd_t count;

	eventfd_read(pieces->wake_fd, &count);
	if (!has_pieces(config) && need_of(pieces) == PIECES_NONE)
		return 0;
	/* The watch goes first, so that it shows all that the round does not. */
	if (!pieces->watcher && start_watching(pieces, &unwatched) < 0)
		log_debug("cannot watch the node's pieces: %s", unwatched.text);

	/* Without a Node there is nothing to go by, and the watch tells when it is back. */
	int rc = settle(pieces, clock_now() + ROUND_TIME, err);
	if (rc < 0 && rc != -ENOENT)
		return error_wrap(err, rc, "take this node's pieces of the address pools");

	enum piece_need need = need_of(pieces);
	if (need == PIECES_NONE) {
		watcher_free(TAKE(pieces->watcher));
		return 0;
	}

	bool retries = need == PIECES_MISSING || !pieces->watcher;
	msec_t pause =
		retries ? clock_backoff(&pieces->retry_backoff, RETRY_FIRST, RETRY_LIMIT) : SWEEP_PERIOD;

	if (!retries)
		pieces->retry_backoff = 0;
	background_task_request(pieces->task,
				pieces->watcher ? await_change(pieces, clock_now() + pause) : pause);
	return 0;
}

static int start_task(struct pieces *pieces, struct error *err)
{
	if (pieces->wake_fd < 0)
		pieces->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (pieces->wake_fd < 0)
		return error_sys(err, -errno, "create an eventfd");
	return background_task_start("pieces", run, pieces, SWEEP_PERIOD, &pieces->task, err);
}

void pieces_notice_config(struct pieces *pieces, struct node_config *config)
{
	struct error err;

	if (config == pieces->noticed_config || (!pieces->task && !has_pieces(config)))
		return;
	if (!pieces->task && start_task(pieces, &err) < 0) {
		log_warn("cannot take this node's pieces of the address pools yet: %s", err.text);
		return;
	}
	node_config_unref(pieces->noticed_config);
	pieces->noticed_config = node_config_ref(config);
	eventfd_write(pieces->wake_fd, 1);
	background_task_request(pieces->task, 0);
}

/* With a node, only a piece counts that was settled on that Node's terms and on this config. */
static int settled_piece(struct pieces *pieces, const struct address_pool *pool, const json_t *node,
			 struct ip *ret, struct error *err)
{
	WITH_MUTEX(&pieces->mutex);
	const struct piece_outcome *outcome = piece_outcome_of(pieces->settled, pool->name);

	if (!outcome || outcome->pool != pool || pieces->doubted || (node && !is_current(pieces, node)))
		return error_set(err, -EAGAIN, "the node config or the Node has just changed");
	*err = outcome->err;
	*ret = outcome->piece;
	return outcome->rc;
}

int pieces_last_known(struct pieces *pieces, const struct address_pool *pool, struct address_pool *ret)
{
	struct error ignored;
	struct ip piece;
	int rc = settled_piece(pieces, pool, NULL, &piece, &ignored);

	if (rc == 0)
		*ret = address_pool_piece(pool, &piece);
	return rc;
}

int pieces_pool_here(struct pieces *pieces, const struct address_pool *pool, msec_t deadline,
		     struct address_pool *ret, struct error *err)
{
	json_auto_t *node = NULL;
	struct error unsettled;
	struct ip piece;

	*ret = *pool;
	if (!pool->piece_prefix && !address_pool_needs_labels(pool))
		return 0;

	int rc = get_node(pieces, deadline, &node, err);
	json_auto_t *labels = node_selector_labels(node);

	if (rc == 0 && !address_pool_is_for_node(pool, labels))
		return error_set(err, -EPERM, "its nodeSelector does not select node %s",
				 pieces->options->host.node);
	if (!pool->piece_prefix || (rc < 0 && rc != -ENOENT))
		return rc;
	/* A node whose Node has been deleted goes on with the piece that it has, but takes none. */
	if (settled_piece(pieces, pool, node, &piece, &unsettled) == 0) {
		*ret = address_pool_piece(pool, &piece);
		return 0;
	}
	rc = rc ?: settle(pieces, deadline, err);
	rc = rc ?: settled_piece(pieces, pool, NULL, &piece, err);
	if (rc == 0)
		*ret = address_pool_piece(pool, &piece);
	/* The addresses of a deleted node may be all that keeps its piece. */
	if (rc == -EADDRNOTAVAIL)
		address_sweep_everything(pieces->claims->address_sweep);
	return rc;
}

int pieces_confirm(struct pieces *pieces, const struct node_config *config, const struct record *record,
		   msec_t deadline, struct error *err)
{
	const struct piece_client client = client_of(pieces, deadline);
	AUTO_FREE struct record_address *addresses = NULL;

	for (size_t i = has_pieces(config) ? record_addresses(record, &addresses) : 0; i-- > 0;) {
		const struct address_pool *pool = addresses[i].pool
							  ? node_config_pool(config, addresses[i].pool)
							  : node_config_pool_with(config, &addresses[i].ip);

		if (!pool || !pool->piece_prefix ||
		    (addresses[i].origin != ADDRESS_FROM_POOL && addresses[i].origin != ADDRESS_WRITTEN))
			continue;

		struct ip piece = address_pool_piece_around(pool, &addresses[i].ip);
		int held = api_piece_is_held(&client, &piece, err);
		if (held > 0)
			continue;
		if (held < 0)
			return error_wrap(err, held, "address pool \"%s\"", pool->name);

		WITH_MUTEX(&pieces->mutex);
		pieces->doubted = true;
		return error_set(err, -EAGAIN, "address pool \"%s\": node %s does not have the piece %s now",
				 pool->name, client.node, ip_cidr(&piece).text);
	}
	return 0;
}
