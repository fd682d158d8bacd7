/* Sorts the kubelet's Event about a failed prepare by the words of the daemon's error in it. */
#include "plugin/fleet/why.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/ip_labels.h"

#define POOL_PREFIX "address pool \""

struct refusal {
	const char *words;
	enum why_verdict verdict;
};

/* The words that come first in a message count, since those after them may be a tenant's value. */
static const struct refusal refusals[] = {
	{ "the claim's NicConfig", VERDICT_SETTING_REFUSED },
	{ "the class's NicConfig", VERDICT_SETTING_REFUSED },
	{ "the NicConfig of group, class and claim together", VERDICT_SETTING_REFUSED },
	{ " is not allowed; ", VERDICT_SETTING_REFUSED },
	{ "a claim may not ", VERDICT_SETTING_REFUSED },
	{ "group may set it", VERDICT_SETTING_REFUSED },
	{ "a claim may ask for it only", VERDICT_SETTING_REFUSED },
	{ "the claim uses several classes", VERDICT_SETTING_REFUSED },
	{ "give each a request and a config of its own", VERDICT_SETTING_REFUSED },
	{ "this node's config has no address pool", VERDICT_SETTING_REFUSED },
	{ "it is not open to namespace", VERDICT_SETTING_REFUSED },
	{ "and allow.pools of group", VERDICT_SETTING_REFUSED },
	{ "lies outside this node's piece", VERDICT_SETTING_REFUSED },
	{ "is the gateway of address pool", VERDICT_SETTING_REFUSED },
	{ "pool with a gateway", VERDICT_SETTING_REFUSED },
	{ "is above the ", VERDICT_SETTING_REFUSED },
	{ "above the driver's maximum of", VERDICT_SETTING_REFUSED },
	{ "the driver has no flag", VERDICT_SETTING_REFUSED },
	{ "a bond needs two devices or more", VERDICT_SETTING_REFUSED },
	{ "its PF is in switchdev mode", VERDICT_SETTING_REFUSED },
	{ "it is full: all of", VERDICT_POOL_FULL },
	{ "it has no piece left for node", VERDICT_POOL_FULL },
	{ "\" is not open to namespace", VERDICT_RESERVED_RAIL },
	{ "is held by claim", VERDICT_ALL_TAKEN },
};

static enum why_verdict verdict_of(const char *cause)
{
	enum why_verdict verdict = VERDICT_PREPARE_FAILED;
	const char *first = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(refusals); i++) {
		const char *at = strstr(cause, refusals[i].words);

		if (at && (!first || at < first)) {
			first = at;
			verdict = refusals[i].verdict;
		}
	}
	return verdict;
}

/* The kubelet puts "claim NAMESPACE/NAME: " or "ResourceClaim NAME: " before a driver's error. Returns that
 * error and its claim, or NULL. */
static const char *drivers_error(const struct inquiry *inquiry, const char *message,
				 const struct pod_claim **ret)
{
	const char *first = NULL;

	for (const struct pod_claim *claim = inquiry->claims; claim < inquiry->claims + inquiry->claim_count;
	     claim++) {
		AUTO_FREE char *old = xasprintf("claim %s/%s: ", inquiry->namespace, claim->name ?: "");
		AUTO_FREE char *new = xasprintf("ResourceClaim %s: ", claim->name ?: "");
		const char *prefix = strstr(message, old) ? old : new, *at = strstr(message, prefix);

		if (at && (!first || at + strlen(prefix) < first)) {
			first = at + strlen(prefix);
			*ret = claim;
		}
	}
	return first;
}

static void add_holder(void *holders, const json_t *address)
{
	AUTO_FREE char *text = xasprintf("%s (claim %s/%s)", text_at(address, "metadata.name"),
					 text_at(address, "spec.parentRef.namespace"),
					 text_at(address, "spec.parentRef.name"));

	few_add(holders, text);
}

static void show_pool(struct inquiry *inquiry, const char *cause)
{
	static const char *const keys[] = { "metadata", "name", "spec", "parentRef", "namespace", NULL };
	const char *at = strstr(cause, POOL_PREFIX);

	if (!at || !strstr(cause, "it is full"))
		return;
	at += strlen(POOL_PREFIX);

	AUTO_FREE char *pool = xstrndup(at, strcspn(at, "\""));
	AUTO_FREE char *labels = xasprintf(POOL_LABEL "=%s", pool);
	AUTO(few_clear) struct few holders = { 0 };
	const struct fleet_query query = { "networking.k8s.io", "ipaddresses", .labels = labels,
					   .keys = keys };

	if (text_is_dns_subdomain(pool) && inquiry_list(inquiry, &query, add_holder, &holders) == 0)
		answer_show(&inquiry->answer, "Pool %s now has %zu reservation%s in the cluster%s%s.", pool,
			    holders.count, plural(holders.count), holders.count ? ": " : "",
			    few_text(&holders));
}

static bool daemon_unreached(struct inquiry *inquiry, const struct prepare_failure *failure)
{
	const char *message = text_at(failure->event, "message"), *time = event_time(failure->event);
	const char *driver = inquiry->fleet->driver;
	AUTO_FREE char *unlisted = xasprintf(" %s not found in the list of registered", driver);
	AUTO_FREE char *unregistered = xasprintf(" %s is not registered", driver);
	AUTO_FREE char *socket = xasprintf("/%s/", driver);

	if (!strstr(message, unlisted) && !strstr(message, unregistered) &&
	    !(strstr(message, "code = Unavailable") && (failure->only_ours || strstr(message, socket))))
		return false;

	enum daemon_pods pods = why_daemon_pods(inquiry, inquiry->node, time);
	if (pods == DAEMON_RUNS_ANEW ||
	    (pods != DAEMON_DOWN && strcmp(failure->slices_since ?: "", time) > 0))
		return answer_give(
			&inquiry->answer, VERDICT_STARTING,
			"the daemon on %s has started since the kubelet's last try, which is repeated about "
			"once a minute",
			inquiry->node);
	if (pods == DAEMON_RUNS)
		answer_advise(&inquiry->answer,
			      "The daemon's pod runs. Read its log, and check its --kubelet-dir.");
	else
		why_advise_daemon(inquiry, inquiry->node);
	return answer_give(&inquiry->answer, VERDICT_NO_DAEMON, "the kubelet of %s cannot reach the daemon",
			   inquiry->node);
}

static const char *remedy_for(enum why_verdict verdict)
{
	switch (verdict) {
	case VERDICT_SETTING_REFUSED:
		return "Correct the setting, or have it allowed. A claim cannot be edited, so make a new "
		       "one.";
	case VERDICT_POOL_FULL:
		return "Widen the pool in the node config, or end pods that hold its addresses.";
	case VERDICT_RESERVED_RAIL:
		return "Choose other devices. The administrator can mark the group `reserved`, so that other "
		       "namespaces are not allocated its devices.";
	case VERDICT_ALL_TAKEN:
		return "Wait for that claim's pod to end. If this lasts, run `nicdra claims` on the node.";
	default:
		return "Look the message up in docs/troubleshooting.md, under \"Prepare fails\".";
	}
}

bool why_prepare_failed(struct inquiry *inquiry, const struct prepare_failure *failure)
{
	const json_t *event = failure->event;
	struct answer *answer = &inquiry->answer;
	const char *message = text_at(event, "message");
	const struct pod_claim *claim = NULL;
	const char *cause = drivers_error(inquiry, message, &claim);
	json_auto_t *results = claim_results(claim ? claim->object : NULL);
	enum why_verdict verdict = verdict_of(cause ?: message);

	answer_show(answer, "At %s the kubelet of %s said: %s", event_time(event), inquiry->node, message);
	if (verdict == VERDICT_PREPARE_FAILED && daemon_unreached(inquiry, failure))
		return true;
	if (claim && claim->object && !item_with(results, "driver", inquiry->fleet->driver))
		return answer_give(answer, VERDICT_OTHER_CAUSE,
				   "another driver cannot prepare the claim \"%s\"", claim->name);
	if (verdict == VERDICT_PREPARE_FAILED && !failure->only_ours)
		return answer_give(answer, VERDICT_CANNOT_TELL,
				   "prepare fails, and the kubelet's message may be about another driver: %s",
				   cause ?: message);
	if (verdict == VERDICT_POOL_FULL)
		show_pool(inquiry, cause ?: message);
	answer_advise(answer, "%s", remedy_for(verdict));
	answer_advise(answer, "The kubelet tries again by itself, about once a minute.");
	return answer_give(answer, verdict, "%s cannot prepare the pod's NICs: %s", inquiry->node,
			   cause ?: message);
}
