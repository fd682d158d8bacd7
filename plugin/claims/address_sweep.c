#include "plugin/claims/address_sweep.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "base/background_task.h"
#include "base/file.h"
#include "base/log.h"
#include "base/string_set.h"
#include "base/text.h"
#include "cdi/spec.h"
#include "nic/nic.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/ip_address.h"
#include "plugin/claims/address_census.h"
#include "plugin/claims/address_markers.h"

#define CALL_TIME 5000
#define CLUSTER_LIST_TIME 30000
#define OTHER_NODES_PERIOD ((msec_t)30 * 60 * 1000)
#define WATCH_DELAY 1000  /* lets a burst of prepares go first */
#define POLL_PERIOD 10000 /* in place of a watch, which an earlier release's ClusterRole does not allow */
#define DOUBT_FIRST 1000  /* The waits for another look at what could not be settled. */
#define DOUBT_LIMIT 60000

struct address_sweep {
	struct claims *claims;
	struct address_census *census;
	struct background_task *task;
	int wake_fd; /* ends the wait on the watch */
	atomic_bool stopping, watching, asked, asked_for_other_nodes, kept_more, pool_was_full;
	struct node_config *noticed_config;

	/* The task's own. */
	struct watcher *watcher;
	struct ip_observer observer;
	bool disturbed; /* The watch has shown something to mend. */
	bool has_none;
	bool left_behind; /* The last look at other nodes may have left something to give back. */
	msec_t watch_at, owners_at, other_nodes_at, other_nodes_seen_at, doubt_backoff, watch_backoff;
	struct string_set reported; /* the problems of the last round */
};

struct sweep_round {
	struct address_sweep *sweep;
	const char *state_dir;
	struct node_config *config;
	struct ip_reservation *reservations;
	size_t count;
	struct string_set recorded, reserved; /* "<address> <claim's UID>"; in the first, to its pool */
	struct string_set listed,
		readable;             /* the claims that had records, and those whose records were read */
	struct string_set incomplete; /* those that lack a reservation or a holder link */
	struct string_set problems;
	size_t needed;
	bool in_doubt;
};

static void round_clear(struct sweep_round *round)
{
	node_config_unref(round->config);
	free(round->reservations);
	string_set_clear(&round->recorded);
	string_set_clear(&round->reserved);
	string_set_clear(&round->listed);
	string_set_clear(&round->readable);
	string_set_clear(&round->incomplete);
	string_set_clear(&round->problems);
}

static struct node_config *present_config(const struct claims *claims)
{
	struct node_config *config = NULL;

	device_list_unref(inventory_list(claims->options.inventory, &config));
	return config;
}

static char *pair_key(const struct ip *ip, const char *uid)
{
	return xasprintf("%s %s", ip_text(ip).text, uid);
}

/* One address's trouble holds up no other. It is logged once, and looked at again. */
static void report(struct sweep_round *round, enum log_level level, int rc, const struct error *err)
{
	if (rc >= 0 || rc == -ECANCELED)
		return;
	round->in_doubt = true;
	if (!string_set_has(&round->sweep->reported, err->text) &&
	    !string_set_has(&round->problems, err->text))
		log_write(level, "%s", err->text);
	string_set_add(&round->problems, err->text);
}

static void collect(void *context, const struct ip_reservation *reservation, bool deleted)
{
	struct sweep_round *round = context;
	AUTO_FREE char *key = pair_key(&reservation->ip, reservation->claim_uid);

	if (deleted || reservation->keeper != IP_OF_THIS_NODE)
		return;
	*APPEND(round->reservations, round->count) = *reservation;
	string_set_add(&round->reserved, key);
}

static void read_record(struct sweep_round *round, const char *uid)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FREE struct record_address *addresses = NULL;
	struct error unreadable; /* which record_watch.c reports */
	int rc = record_load(round->state_dir, uid, &record, &unreadable);

	string_set_add(&round->listed, uid);
	round->in_doubt |= rc < 0 && rc != -ENOENT && round->config && node_config_has_pools(round->config);
	if (rc < 0)
		return;
	string_set_add(&round->readable, uid);
	for (size_t i = record_addresses(record, &addresses); i-- > 0;) {
		AUTO_FREE char *key = pair_key(&addresses[i].ip, uid);
		bool reserved = string_set_has(&round->reserved, key);
		const char *pool = address_reserved_in(&addresses[i], round->config);

		if (!reserved && !pool)
			continue;
		round->needed++;
		string_set_add(&round->recorded, key)->value = (void *)string_intern(pool);
		address_marker_write(round->state_dir, &addresses[i].ip, uid);
		if (!reserved || !address_holder_exists(round->state_dir, uid))
			string_set_add(&round->incomplete, uid);
	}
}

enum reservation_use { RESERVATION_IN_USE, RESERVATION_RELEASED, RESERVATION_UNKNOWN };

/* What this state folder knows. */
static enum reservation_use local_use(const struct sweep_round *round,
				      const struct ip_reservation *reservation)
{
	const struct record_host *host = &round->sweep->claims->options.host;
	AUTO_FREE char *marker = address_marker_read(round->state_dir, &reservation->ip);
	AUTO(drop_record) struct record *record = NULL;
	const char *uid = reservation->claim_uid;
	struct error ignored;
	int rc = record_load(round->state_dir, uid, &record, &ignored);

	if (rc == 0 ? record_has_address(record, &reservation->ip) : rc != -ENOENT)
		return RESERVATION_IN_USE;
	/* A release removes the spec and the holder link before the record. If either is there, it was lost.
	 */
	if (!text_equal(marker, uid) ||
	    (!record && (address_holder_exists(round->state_dir, uid) ||
			 cdi_exists(host->cdi_dir, host->driver, uid, &ignored) != 0)))
		return RESERVATION_UNKNOWN;
	return RESERVATION_RELEASED;
}

/* Returns 1 or 0, or a negative errno. The container of a pod that was force-deleted outlives its claim. */
static int has_left(const struct sweep_round *round, const struct claim_ref *claim, struct error *err)
{
	const struct claims_options *options = &round->sweep->claims->options;
	int rc = api_claim_has_left(options->api, options->host.driver, options->host.node, claim,
				    clock_now() + CALL_TIME, err);

	return rc > 0 ? !nic_claim_is_mounted(claim->uid) : rc;
}

/* Where only the spec shows that a claim is prepared here, its reservation tells what the links would. */
static void adopt(struct sweep_round *round, const struct ip_reservation *reservation)
{
	const struct record_host *host = &round->sweep->claims->options.host;
	const struct claim_ref claim = ip_reservation_claim(reservation);
	AUTO(drop_record) struct record *record = NULL;
	struct error ignored;
	AUTO_FD int lock = state_lock(round->state_dir, LOCK_CLAIM, claim.uid, 0, &ignored);

	if (lock < 0 || record_load(round->state_dir, claim.uid, &record, &ignored) == 0 ||
	    cdi_exists(host->cdi_dir, host->driver, claim.uid, &ignored) <= 0)
		return;
	address_holder_write(round->state_dir, &claim);
	address_marker_write(round->state_dir, &reservation->ip, claim.uid);
	round->needed++;
}

static int release_if_unused(struct sweep_round *round, const struct ip_reservation *reservation,
			     struct error *err)
{
	const struct claims *claims = round->sweep->claims;
	const struct claim_ref claim = ip_reservation_claim(reservation);
	enum reservation_use use = local_use(round, reservation);
	/* Asked without the lock, so that an API server that hangs holds up no prepare. One that comes in
	 * between renews the reservation, which the release then fails to match. */
	int left = use == RESERVATION_UNKNOWN ? has_left(round, &claim, err) : 0;

	if (left < 0 || (!left && use != RESERVATION_RELEASED)) {
		round->in_doubt |= use == RESERVATION_UNKNOWN;
		adopt(round, reservation);
		return left;
	}

	/* A prepare that is under way has its address before its record. */
	AUTO_FD int lock = state_lock(round->state_dir, LOCK_CLAIM, claim.uid, clock_now() + CALL_TIME, err);
	if (lock < 0 || local_use(round, reservation) != use)
		return MIN(lock, 0);

	int rc = api_ip_release(claims->ip_client, reservation, clock_now() + CALL_TIME, err);
	round->in_doubt |= rc == -EEXIST;
	if (rc < 0)
		return rc == -EEXIST ? 0 : rc;
	address_marker_remove(round->state_dir, &reservation->ip, claim.uid);
	log_info("gave back address %s of claim %s", ip_text(&reservation->ip).text, claim.uid);
	return 0;
}

static void complete(struct sweep_round *round, const struct ip_reservation *reservation, const char *pool)
{
	struct address_sweep *sweep = round->sweep;
	struct error err;

	if ((reservation->has_both_owners && (reservation->names_pool || !pool)) ||
	    clock_until(sweep->owners_at) > 0)
		return;

	int rc = api_ip_complete(sweep->claims->ip_client, reservation, pool, clock_now() + CALL_TIME, &err);
	if (rc == -EPERM) {
		log_write(sweep->owners_at ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
			  "deleting this Node would free its pods' addresses for a moment: %s; apply this "
			  "release's ClusterRole and admission policy",
			  err.text);
		sweep->owners_at = clock_now() + DOUBT_LIMIT;
	} else if (rc < 0 && rc != -EEXIST) {
		report(round, LOG_LEVEL_WARN, error_wrap(&err, rc, "cannot set the owners of an address"),
		       &err);
	}
	round->in_doubt |= rc <= 0;
}

static void sweep_reservation(struct sweep_round *round, const struct ip_reservation *reservation)
{
	AUTO_FREE char *key = pair_key(&reservation->ip, reservation->claim_uid);
	struct error err;

	if (string_set_has(&round->recorded, key)) {
		complete(round, reservation, string_set_value(&round->recorded, key));
		return;
	}

	int rc = release_if_unused(round, reservation, &err);
	if (rc < 0)
		report(round, LOG_LEVEL_WARN, error_wrap(&err, rc, "cannot give back unused addresses yet"),
		       &err);
	else if (local_use(round, reservation) != RESERVATION_RELEASED)
		complete(round, reservation, NULL);
}

/* in_use: a pod may have the address now. */
static void restore(struct sweep_round *round, struct ip_claimant *claimant, const struct ip *ip, bool in_use)
{
	const struct claim_ref *claim = &claimant->claim;
	struct error err;

	claimant->deadline = clock_now() + CALL_TIME;

	int rc = api_ip_reserve(round->sweep->claims->ip_client, claimant, ip, true, &err);
	bool clash = rc == -EEXIST && in_use;

	if (rc == IP_CREATED)
		log_warn("address %s of claim %s/%s had no reservation, and has one now", ip_text(ip).text,
			 claim->namespace, claim->name);
	else if (clash)
		error_prefix(&err, "address clash: claim %s/%s uses %s too, so delete one of their pods",
			     claim->namespace, claim->name, ip_text(ip).text);
	else if (rc < 0)
		error_prefix(&err, "cannot reserve the address of claim %s/%s again", claim->namespace,
			     claim->name);
	report(round, clash ? LOG_LEVEL_ERROR : LOG_LEVEL_WARN, rc, &err);
}

static void reserve_again(struct sweep_round *round, const char *uid)
{
	AUTO(drop_record) struct record *record = NULL;
	AUTO_FREE struct record_address *addresses = NULL;
	struct error err;
	AUTO_FD int lock = state_lock(round->state_dir, LOCK_CLAIM, uid, clock_now() + CALL_TIME, &err);

	report(round, LOG_LEVEL_DEBUG, lock, &err);
	if (lock < 0 || record_load(round->state_dir, uid, &record, &err) < 0)
		return;

	AUTO(ip_claimant_clear) struct ip_claimant claimant = { .claim = record_claim(record) };
	address_holder_write(round->state_dir, &claimant.claim);
	for (size_t i = record_addresses(record, &addresses); i-- > 0;) {
		AUTO_FREE char *key = pair_key(&addresses[i].ip, uid);

		claimant.pool = address_reserved_in(&addresses[i], round->config);
		if (claimant.pool && !string_set_has(&round->reserved, key))
			restore(round, &claimant, &addresses[i].ip,
				record_is_of_this_boot(record) &&
					addresses[i].origin != ADDRESS_OWED_TO_HOST);
	}
}

/* For a claim that was never released, and whose record is lost or cannot be read. */
static void reserve_without_record(struct sweep_round *round, const struct ip *ip, const char *uid)
{
	AUTO(ip_claimant_clear) struct ip_claimant claimant = { 0 };
	AUTO_FREE char *names = address_holder_read(round->state_dir, uid, &claimant.claim);
	struct error err;

	if (!names)
		return;
	claimant.pool = address_reserved_in(&(struct record_address){ .ip = *ip }, round->config);

	int left = record_exists(round->state_dir, uid) ? 0 : has_left(round, &claimant.claim, &err);
	AUTO_FD int lock =
		left < 0 ? left
			 : state_lock(round->state_dir, LOCK_CLAIM, uid, clock_now() + CALL_TIME, &err);

	report(round, LOG_LEVEL_WARN, lock, &err);
	if (lock < 0 || !address_holder_exists(round->state_dir, uid))
		return;
	if (!left)
		restore(round, &claimant, ip, true);
	else if (!record_exists(round->state_dir, uid))
		address_marker_remove(round->state_dir, ip, uid);
}

static void note_reserved(void *context, const struct ip_reservation *reservation, bool deleted)
{
	if (!deleted && reservation->keeper == IP_OF_THIS_NODE)
		string_set_add(context, ip_text(&reservation->ip).text);
}

/* The round's list lacks its reservation. But a prepare, of this daemon or an overlapping one, may have made
 * that since and failed, and then only the marker lets the address go back. So this asks again, under the
 * claim's lock, and leaves to another round a marker that it cannot remove. */
static void remove_unused_marker(struct sweep_round *round, const struct ip *ip, const char *uid)
{
	AUTO(string_set_clear) struct string_set reserved = { 0 };
	struct ip_observer observer = { round->sweep->claims->ip_client, note_reserved, &reserved };
	struct error err;
	AUTO_FD int lock = state_lock(round->state_dir, LOCK_CLAIM, uid, 0, &err);

	if (lock >= 0 && record_exists(round->state_dir, uid))
		return;

	int rc = lock < 0 ? lock : api_ip_list_of_claim(&observer, uid, clock_now() + CALL_TIME, &err);
	if (rc == 0 && !string_set_has(&reserved, ip_text(ip).text)) {
		address_marker_remove(round->state_dir, ip, uid);
		return;
	}
	report(round, lock == -ETIMEDOUT ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, rc, &err);
	round->needed++;
	round->in_doubt = true;
}

static void sweep_marker(struct sweep_round *round, const struct ip *ip)
{
	AUTO_FREE char *uid = address_marker_read(round->state_dir, ip);

	if (!uid || string_set_has(&round->readable, uid))
		return;

	AUTO_FREE char *key = pair_key(ip, uid);
	bool held = address_holder_exists(round->state_dir, uid);
	bool prepared_since = !string_set_has(&round->listed, uid) && record_exists(round->state_dir, uid);

	round->needed += held;
	if (prepared_since || string_set_has(&round->reserved, key))
		return;
	if (held)
		reserve_without_record(round, ip, uid);
	else
		remove_unused_marker(round, ip, uid);
}

static void sweep_markers(struct sweep_round *round, char **names)
{
	for (struct ip ip; *names; names++) {
		if (ip_parse(*names, &ip) == 0)
			sweep_marker(round, &ip);
	}
}

static void release_if_lost(void *context, const struct ip_reservation *reservation, bool deleted)
{
	struct sweep_round *round = context;
	struct error err;

	if (deleted || reservation->keeper != IP_OF_DELETED_NODE)
		return;

	int rc = api_ip_release_lost(round->sweep->claims->ip_client, reservation, clock_now() + CALL_TIME,
				     &err);
	if (rc < 0)
		report(round, LOG_LEVEL_WARN,
		       error_wrap(&err, rc, "cannot give back a deleted node's address"), &err);
	/* Its claim will probably go soon, with its pod. */
	if (rc <= 0) {
		round->sweep->other_nodes_at = clock_now() + DOUBT_LIMIT;
		round->sweep->left_behind = true;
	}
}

static void sweep_other_nodes(struct sweep_round *round)
{
	struct address_sweep *sweep = round->sweep;
	struct ip_observer observer = { sweep->claims->ip_client, release_if_lost, round };
	struct error err;

	if (atomic_exchange(&sweep->pool_was_full, false))
		sweep->other_nodes_at = MIN(sweep->other_nodes_at, sweep->other_nodes_seen_at + DOUBT_LIMIT);
	if (!atomic_exchange(&sweep->asked_for_other_nodes, false) && clock_until(sweep->other_nodes_at) > 0)
		return;
	sweep->other_nodes_seen_at = clock_now();
	sweep->other_nodes_at = clock_now() + OTHER_NODES_PERIOD;
	if (!sweep->left_behind && address_census_spares_list(sweep->census, clock_now() + CLUSTER_LIST_TIME))
		return;
	sweep->left_behind = false;

	int rc = api_ip_list(&observer, IP_SCOPE_OTHER_NODES, clock_now() + CLUSTER_LIST_TIME, &err);
	sweep->left_behind |= rc < 0;
	report(round, LOG_LEVEL_WARN, rc, &err);
}

static int run_round(struct sweep_round *round, struct error *err)
{
	struct address_sweep *sweep = round->sweep;
	struct ip_observer observer = { sweep->claims->ip_client, collect, round };
	AUTO_FREE char *folder = state_path(round->state_dir, STATE_ADDRESSES, NULL);
	AUTO(drop_names) char **markers = NULL;
	AUTO(drop_names) char **uids = NULL;
	bool has_pools = round->config && node_config_has_pools(round->config);
	bool owed = sweep->claims->may_have_addresses;

	if (sweep->has_none && !owed && !has_pools)
		return 0;

	/* The records come first, so that the reservations of each are older than the list. */
	int rc = dir_list(folder, &markers, err);
	rc = rc ?: record_list(round->state_dir, &uids, err);
	rc = rc ?: api_ip_list(&observer, IP_SCOPE_THIS_NODE, clock_now() + CALL_TIME, err);
	/* A node that uses no pools needs neither the API nor leave to use it. But an API server that is
	 * starting refuses everyone for a moment, so the next period asks again. */
	if (rc == -EOPNOTSUPP || (rc == -EPERM && !owed && !*markers))
		return 0;
	if (rc != 0)
		return error_wrap(err, rc, "give back unused addresses");

	for (char **uid = uids; *uid; uid++)
		read_record(round, *uid);
	STRING_SET_FOREACH(uid, &round->incomplete)
		reserve_again(round, uid->text);
	for (size_t i = 0; i < round->count; i++)
		sweep_reservation(round, &round->reservations[i]);
	sweep_markers(round, markers);
	if (has_pools)
		sweep_other_nodes(round);

	sweep->has_none = round->count == 0 && round->needed == 0;
	if (!sweep->has_none || !has_pools)
		sweep->claims->may_have_addresses = !sweep->has_none;
	string_set_clear(&sweep->reported);
	sweep->reported = string_set_take(&round->problems);
	return 0;
}

static void on_change(void *context, const struct ip_reservation *reservation, bool deleted)
{
	struct address_sweep *sweep = context;
	AUTO_FREE char *marker = address_marker_read(sweep->claims->options.state_dir, &reservation->ip);

	/* What the sweep itself has deleted has no marker any more. */
	if (deleted ? marker != NULL : !reservation->has_both_owners)
		sweep->disturbed = true;
}

static void stop_watching(struct address_sweep *sweep, msec_t pause)
{
	watcher_free(TAKE(sweep->watcher));
	sweep->watch_at = clock_now() + pause;
	sweep->watching = false;
}

/* The caller sweeps again after this, since the watch says nothing of what went before it. */
static bool start_watching(struct address_sweep *sweep)
{
	struct error err;

	if (clock_until(sweep->watch_at) > 0)
		return false;
	sweep->watcher = watcher_new(sweep->claims->options.api);
	sweep->watching = api_ip_watch(&sweep->observer, IP_SCOPE_THIS_NODE, sweep->watcher, &err) == 0;
	if (!sweep->watching)
		stop_watching(sweep, POLL_PERIOD);
	return sweep->watching;
}

static void await_change(struct address_sweep *sweep, msec_t deadline)
{
	struct error err;
	int rc = watcher_await_news(sweep->watcher, &sweep->disturbed, &sweep->stopping, sweep->wake_fd,
				    deadline, &err);

	if (rc < 0) {
		log_debug("cannot watch the reserved addresses: %s", err.text);
		stop_watching(sweep,
			      rc == -EPERM ? SWEEP_PERIOD
					   : clock_backoff(&sweep->watch_backoff, DOUBT_FIRST, DOUBT_LIMIT));
	} else if (watcher_is_live(sweep->watcher)) {
		sweep->watch_backoff = 0;
	}
}

/* Returns how long it is until the next round, unless something happens. */
static int sweep_once(struct address_sweep *sweep, bool *ret_needs_watch, struct error *err)
{
	AUTO(round_clear)
	struct sweep_round round = { sweep, sweep->claims->options.state_dir,
				     .config = present_config(sweep->claims) };
	int rc = run_round(&round, err);

	*ret_needs_watch = round.needed > 0;
	if (atomic_exchange(&sweep->asked, false) || !round.in_doubt)
		sweep->doubt_backoff = 0;
	return rc
		       ?: (int)(round.in_doubt
					? clock_backoff(&sweep->doubt_backoff, DOUBT_FIRST, DOUBT_LIMIT)
					: SWEEP_PERIOD);
}

static int run(void *context, struct error *err)
{
	struct address_sweep *sweep = context;
	bool needs_watch;
	eventfd_t count;

	eventfd_read(sweep->wake_fd, &count);
	sweep->kept_more = false;

	int pause = sweep_once(sweep, &needs_watch, err);
	if (pause < 0)
		return pause;
	if (!needs_watch) {
		stop_watching(sweep, clock_until(sweep->watch_at));
		pause = sweep->kept_more ? MIN(pause, WATCH_DELAY) : pause;
	} else if (sweep->watcher) {
		await_change(sweep, clock_now() + pause);
		pause = 0;
	} else {
		pause = start_watching(sweep) ? 0
					      : MIN(pause, MIN(clock_until(sweep->watch_at), POLL_PERIOD));
	}
	background_task_request(sweep->task, pause);
	return 0;
}

int address_sweep_start(struct claims *claims, struct error *err)
{
	struct address_sweep *sweep = claims->address_sweep = xcalloc(1, sizeof(*sweep));

	sweep->claims = claims;
	sweep->census = address_census_new(claims);
	sweep->observer = (struct ip_observer){ claims->ip_client, on_change, sweep };
	sweep->noticed_config = present_config(claims);
	sweep->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (sweep->wake_fd < 0)
		return error_sys(err, -errno, "create an eventfd");
	return background_task_start("addresses", run, sweep, SWEEP_PERIOD, &sweep->task, err);
}

void address_sweep_stop(struct address_sweep *sweep)
{
	if (!sweep)
		return;
	sweep->stopping = true;
	eventfd_write(sweep->wake_fd, 1);
	address_census_stop(sweep->census);
	background_task_stop(sweep->task);
	address_census_free(sweep->census);
	watcher_free(sweep->watcher);
	string_set_clear(&sweep->reported);
	node_config_unref(sweep->noticed_config);
	drop_fd(&sweep->wake_fd);
	free(sweep);
}

struct address_census *address_sweep_census(const struct address_sweep *sweep)
{
	return sweep->census;
}

static void request(struct address_sweep *sweep)
{
	sweep->asked = true;
	eventfd_write(sweep->wake_fd, 1);
	background_task_request(sweep->task, 0);
}

void address_sweep_everything(struct address_sweep *sweep)
{
	sweep->asked_for_other_nodes = true;
	request(sweep);
}

void address_sweep_soon(struct address_sweep *sweep)
{
	if (sweep->claims->may_have_addresses)
		request(sweep);
}

void address_sweep_note_full_pool(struct address_sweep *sweep)
{
	sweep->pool_was_full = true;
}

void address_sweep_keep(struct address_sweep *sweep, const struct record *record)
{
	/* The config may have got a pool since the prepare began. */
	AUTO(drop_node_config) struct node_config *config = present_config(sweep->claims);
	const struct claim_ref claim = record_claim(record);
	bool unmarked = false;

	if (address_markers_write(record, config, &unmarked) == 0)
		return;
	address_holder_write(record->state_dir, &claim);
	sweep->kept_more = true;
	if (unmarked)
		request(sweep);
	else if (!sweep->watching)
		background_task_request(sweep->task, WATCH_DELAY);
}

void address_sweep_give_back(struct address_sweep *sweep, const struct record *record)
{
	AUTO(drop_node_config) struct node_config *config = present_config(sweep->claims);
	AUTO_FREE struct record_address *addresses = NULL;

	if (address_markers_write(record, config, NULL) > 0)
		sweep->claims->may_have_addresses = true;
	if (record_addresses(record, &addresses) > 0)
		address_sweep_soon(sweep);
}

void address_sweep_notice_config(struct address_sweep *sweep, struct node_config *config)
{
	if (config == sweep->noticed_config)
		return;
	node_config_unref(sweep->noticed_config);
	sweep->noticed_config = node_config_ref(config);
	if (node_config_has_pools(config))
		request(sweep);
}
