/* A pod that has a node: follows its NICs through prepare and attach to their health now.
 *
 * An Event outlives its trouble by an hour. So each counts only while the pod's or the claim's status shows
 * that the pod has not got past that step. */
#include "plugin/fleet/why.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/event.h"
#include "plugin/fleet/published.h"

#define HOOK_PREFIX "nicdra-hook: "

struct pod_nic {
	const struct pod_claim *claim;
	const char *device, *request; /* 1.30 has no request */
	const json_t *status;         /* its entry in the claim's status, or NULL */
	const char *rail;
	char *fault; /* from the node's report */
};

struct placed {
	struct inquiry *inquiry;
	struct answer *answer;
	json_t *results;    /* keeps the nics' texts */
	json_t *containers; /* each with its status under "status" */
	struct pod_nic *nics;
	size_t nic_count;
	bool has_others;    /* another driver's devices */
	bool unread_claims; /* so there may be more of either */
	bool has_slices;
	const char *slices_since; /* interned; NULL if the node has none */
};

#define FOR_EACH_NIC(nic, placed)                                                                            \
	for (struct pod_nic * (nic) = (placed)->nics; (nic) < (placed)->nics + (placed)->nic_count; (nic)++)

static void placed_clear(struct placed *placed)
{
	FOR_EACH_NIC(nic, placed)
		free(nic->fault);
	free(placed->nics);
	json_decref(placed->results);
	json_decref(placed->containers);
}

static bool is_shared(const struct pod_claim *claim)
{
	return json_array_size(json_at(claim->object, "status.reservedFor")) > 1;
}

/* Pods that share a claim may each name other requests of it. */
static bool is_another_pods(const json_t *pod, const struct pod_claim *claim, const json_t *result)
{
	return is_shared(claim) && pod_names(pod, claim, NULL) &&
	       !pod_names(pod, claim, json_text_at(result, "request"));
}

static void collect_nics(struct placed *placed, const struct pod_claim *claim)
{
	json_auto_t *results = claim_results(claim->object);

	placed->unread_claims |= !claim->object && !claim->missing;
	json_array_extend(placed->results, results);
	FOR_EACH_JSON(result, results) {
		if (!text_equal(text_at(result, "driver"), placed->inquiry->fleet->driver))
			placed->has_others = true;
		else if (!is_another_pods(placed->inquiry->pod, claim, result))
			*APPEND(placed->nics, placed->nic_count) =
				(struct pod_nic){ claim, text_at(result, "device"),
						  json_text_at(result, "request"),
						  result_status(claim->object, result), .rail = "" };
	}
}

static void collect_containers(struct placed *placed, const char *spec, const char *statuses)
{
	const json_t *pod = placed->inquiry->pod;

	FOR_EACH_JSON(container, json_at(pod, spec)) {
		json_t *copy = json_copy(container);

		json_object_set(copy, "status",
				item_with(json_at(pod, statuses), "name", text_at(container, "name")));
		json_array_append_new(placed->containers, copy);
	}
}

static void take_slice(void *context, const struct published_slice *slice, bool supersedes)
{
	struct placed *placed = context;
	const char *made = text_at(slice->object, "metadata.creationTimestamp");

	if (!placed->slices_since || strcmp(made, placed->slices_since) < 0)
		placed->slices_since = string_intern(made);
	FOR_EACH_NIC(nic, placed) {
		const json_t *device = item_with(slice->devices, "name", nic->device);
		AUTO_FREE char *own_name = xstrndup(nic->device, published_nic_length(nic->device));

		if (supersedes)
			free(TAKE(nic->fault));
		nic->rail = device ? rail_of(device) : nic->rail;
		for (size_t i = 0; !nic->fault && i < slice->report->device_count; i++) {
			if (text_equal(slice->report->devices[i].name, own_name))
				nic->fault = xstrdup(slice->report->devices[i].unhealthy);
		}
	}
}

static const json_t *condition_of(const struct pod_nic *nic, const char *type)
{
	return item_with(json_at(nic->status, "conditions"), "type", type);
}

static bool is_ready_for(const struct pod_nic *nic, const char *reason)
{
	return text_equal(text_at(condition_of(nic, "Ready"), "reason"), reason);
}

static void show_nic(const struct placed *placed, const struct pod_nic *nic)
{
	AUTO_FREE char *title = device_title(nic->device, nic->rail);
	AUTO_FREE char *line = xasprintf("Claim %s has %s", nic->claim->name, title);
	const char *link = json_text_at(nic->status, "networkData.interfaceName");

	if (link)
		text_append(&line, " ", "as %s", link);
	FOR_EACH_JSON(address, json_at(nic->status, "networkData.ips"))
		text_append(&line, ", ", "%s", json_string_value(address) ?: "");
	FOR_EACH_JSON(condition, json_at(nic->status, "conditions")) {
		const char *message = text_at(condition, "message");

		text_append(&line, "; ", "%s is %s", text_at(condition, "type"),
			    text_at(condition, "status"));
		if (*message)
			text_append(&line, " ", "(%s)", message);
	}
	answer_show(placed->answer, "%s.", line);
}

static bool runs(const json_t *container)
{
	return json_at(container, "status.state.running");
}

/* The runtime's message if the container's last start failed; otherwise NULL. */
static const char *start_failure(const json_t *container)
{
	const json_t *waiting = json_at(container, "status.state.waiting");
	const json_t *ended =
		json_at(container, waiting ? "status.lastState.terminated" : "status.state.terminated");
	const char *reason = text_at(waiting, "reason");

	if (text_equal(reason, "RunContainerError") || text_equal(reason, "CreateContainerError"))
		return text_at(waiting, "message");
	return text_equal(text_at(ended, "reason"), "StartError") ? text_at(ended, "message") : NULL;
}

/* Its process has run, so the hook before it has succeeded. */
static bool has_started(const json_t *container)
{
	return runs(container) ||
	       (!start_failure(container) && (json_at(container, "status.state.terminated") ||
					      json_at(container, "status.lastState.terminated")));
}

static bool is_given(const struct placed *placed, const struct pod_nic *nic, bool (*is)(const json_t *))
{
	FOR_EACH_JSON(container, placed->containers) {
		if (container_names(container, nic->claim, nic->request) && is(container))
			return true;
	}
	return false;
}

/* What the runtime's message says of the hook or its spec, or NULL. The caller frees it. */
static char *attach_cause(const struct placed *placed, const char *failure)
{
	const json_t *event = inquiry_last_event(placed->inquiry, "AttachFailed");
	AUTO_FREE char *unresolved =
		xasprintf("unresolvable CDI devices %s/", placed->inquiry->fleet->driver);
	const char *quote = strstr(failure, HOOK_PREFIX);

	if (quote)
		return xstrndup(quote + strlen(HOOK_PREFIX), strcspn(quote, "\n") - strlen(HOOK_PREFIX));
	if (strstr(failure, unresolved))
		return xstrdup("the runtime finds no CDI spec for its NICs (unresolvable CDI devices)");
	/* Some runtimes drop what the hook wrote. */
	return strstr(failure, "hook") ? xstrdup(json_text_at(event, "message")) : NULL;
}

static bool attach_failed(const struct placed *placed)
{
	AUTO_FREE char *cause = NULL;

	FOR_EACH_JSON(container, placed->containers) {
		const char *failure = start_failure(container);

		if (failure && !cause && (cause = attach_cause(placed, failure)))
			answer_show(placed->answer, "Container %s did not start: %s",
				    text_at(container, "name"), failure);
	}
	/* The claim's status is ahead of the pod's, but may be about another pod that names the claim. */
	FOR_EACH_NIC(nic, placed) {
		if (!cause && is_ready_for(nic, "AttachFailed") && !is_given(placed, nic, runs) &&
		    !is_shared(nic->claim))
			cause = xstrdup(text_at(condition_of(nic, "Ready"), "message"));
	}
	if (!cause)
		return false;
	answer_advise(placed->answer,
		      "Look the message up in docs/troubleshooting.md, under \"The container does "
		      "not start\".");
	return answer_give(placed->answer, VERDICT_ATTACH_FAILED, "a container cannot start on %s: %s",
			   placed->inquiry->node, cause);
}

static bool has_ended(const struct placed *placed)
{
	const json_t *pod = placed->inquiry->pod;
	const char *phase = text_at(pod, "status.phase");

	if (json_at(pod, "metadata.deletionTimestamp")) {
		answer_advise(placed->answer,
			      "If it stays, the daemon's log on the node says whether a NIC is the cause.");
		return answer_give(placed->answer, VERDICT_ENDED, "the pod is being deleted");
	}
	if (!text_equal(phase, "Succeeded") && !text_equal(phase, "Failed"))
		return false;
	if (json_at(pod, "status.message"))
		answer_show(placed->answer, "Its status says: %s", text_at(pod, "status.message"));
	return attach_failed(placed) ||
	       answer_give(placed->answer, VERDICT_ENDED, "the pod has ended in the phase %s", phase);
}

static bool bypassed_scheduler(const struct placed *placed, const struct demand *demand)
{
	for (const struct want *want = demand->wants; want < demand->wants + demand->want_count; want++) {
		if (want->foreign)
			continue;
		answer_advise(placed->answer,
			      "Replace nodeName with a nodeSelector on kubernetes.io/hostname.");
		return answer_give(placed->answer, VERDICT_SCHEDULER_BYPASSED,
				   "the pod was put on %s without the scheduler, so nothing allocates %s",
				   placed->inquiry->node, want->title);
	}
	return false;
}

/* The kubelet prepares all claims before it does anything else for a pod, and again after a reboot. */
static const json_t *standing_prepare_failure(const struct placed *placed)
{
	static const char *const later_steps[] = {
		"FailedMount", "FailedCreatePodSandBox", "Pulling", "Pulled", "Created", "Started", "Failed",
		"BackOff",     "ErrImageNeverPull"
	};
	const struct inquiry *inquiry = placed->inquiry;
	const json_t *event = inquiry_last_event(inquiry, "FailedPrepareDynamicResources");
	const json_t *sandbox =
		item_with(json_at(inquiry->pod, "status.conditions"), "type", "PodReadyToStartContainers");
	bool prepared = placed->nic_count && !placed->has_others && !placed->unread_claims;

	if (!event || text_equal(text_at(sandbox, "status"), "True"))
		return NULL;
	FOR_EACH_JSON(container, placed->containers) {
		if (runs(container))
			return NULL;
	}
	for (size_t i = 0; i < ARRAY_SIZE(later_steps); i++) {
		const json_t *later = inquiry_last_event(inquiry, later_steps[i]);

		if (later && event_is_later(later, event))
			return NULL;
	}
	/* The kubelet drops Events when a pod has had many, so the daemon's word counts too. */
	FOR_EACH_NIC(nic, placed) {
		const json_t *ready = condition_of(nic, "Ready");

		prepared = prepared && is_ready_for(nic, "Prepared") &&
			   strcmp(text_at(ready, "lastTransitionTime"), event_time(event)) > 0;
	}
	return prepared ? NULL : event;
}

static bool node_is_silent(const struct placed *placed)
{
	struct inquiry *inquiry = placed->inquiry;
	json_auto_t *node = NULL;
	int rc = inquiry_get(inquiry, &(struct fleet_query){ .resource = "nodes", .name = inquiry->node },
			     &node);
	const json_t *ready = item_with(json_at(node, "status.conditions"), "type", "Ready");

	if (rc == -ENOENT)
		return answer_give(placed->answer, VERDICT_OTHER_CAUSE, "the pod's node %s does not exist",
				   inquiry->node);
	return text_equal(text_at(ready, "status"), "Unknown") &&
	       answer_give(
		       placed->answer, VERDICT_CANNOT_TELL,
		       "the pod's node %s has not reported since %s, so all that is known of its NICs is old",
		       inquiry->node, text_at(ready, "lastHeartbeatTime"));
}

/* The kubelet removes the slices of a daemon that has gone, on later releases after half a minute. */
static bool daemon_has_gone(const struct placed *placed)
{
	struct inquiry *inquiry = placed->inquiry;
	enum daemon_pods pods =
		placed->has_slices ? why_daemon_pods(inquiry, inquiry->node, NULL) : DAEMON_UNSEEN;
	bool attached = true;

	if (pods != DAEMON_DOWN && (pods == DAEMON_RUNS || !placed->has_slices || placed->slices_since))
		return false;
	if (!placed->slices_since)
		answer_show(placed->answer, "%s has no ResourceSlice of %s.", inquiry->node,
			    inquiry->fleet->driver);
	FOR_EACH_NIC(nic, placed)
		attached = attached && is_given(placed, nic, has_started);
	why_advise_daemon(inquiry, inquiry->node);
	return answer_give(placed->answer, VERDICT_NO_DAEMON, "no daemon runs on %s%s", inquiry->node,
			   attached ? "; the pod keeps its NICs, but nothing reports on them" : "");
}

static bool claim_unused(const struct placed *placed)
{
	const json_t *pod = placed->inquiry->pod;

	FOR_EACH_NIC(nic, placed) {
		if (pod_names(pod, nic->claim, nic->request))
			continue;
		answer_advise(placed->answer,
			      "Add {name: %s} to a container's resources.claims, and make the pod again.",
			      nic->claim->alias);
		if (pod_names(pod, nic->claim, NULL))
			return answer_give(
				placed->answer, VERDICT_CLAIM_UNUSED,
				"no container names request \"%s\" of claim \"%s\", so none is given %s",
				nic->request, nic->claim->alias, nic->device);
		return answer_give(placed->answer, VERDICT_CLAIM_UNUSED,
				   "no container names the claim \"%s\", so none is given %s",
				   nic->claim->alias, nic->device);
	}
	return false;
}

static bool link_lost(const struct placed *placed)
{
	FOR_EACH_NIC(nic, placed) {
		const json_t *ready = condition_of(nic, "Ready");
		AUTO_FREE char *title = device_title(nic->device, nic->rail);

		if (!is_ready_for(nic, "LinkLost") && !is_ready_for(nic, "AddressLost") &&
		    !is_ready_for(nic, "RdmaDeviceMissing"))
			continue;
		answer_advise(placed->answer,
			      "See the node's dmesg and the daemon's log. Deleting the pod gives it "
			      "devices anew.");
		return answer_give(placed->answer, VERDICT_LINK_LOST, "%s on %s is not ready since %s: %s",
				   title, placed->inquiry->node, text_at(ready, "lastTransitionTime"),
				   text_at(ready, "message"));
	}
	return false;
}

/* The last Event on the device's health, if that was bad news. */
static const json_t *standing_bad_news(const struct placed *placed, const struct pod_nic *nic)
{
	AUTO_FREE char *wanted = xasprintf(",%s,", nic->device);
	AUTO_FREE char *own_name = xasprintf(",%.*s,", (int)published_nic_length(nic->device), nic->device);
	const json_t *last = NULL;

	FOR_EACH_JSON(event, placed->inquiry->events) {
		const char *devices = json_text_in(event, "metadata.annotations", EVENT_DEVICES_KEY);
		AUTO_FREE char *names = xasprintf(",%s,", devices ?: "");

		if ((strstr(names, wanted) || strstr(names, own_name)) && event_is_later(event, last))
			last = event;
	}
	return text_equal(text_at(last, "reason"), "DeviceUnhealthy") ? last : NULL;
}

static bool unhealthy(const struct placed *placed)
{
	FOR_EACH_NIC(nic, placed) {
		const json_t *healthy = condition_of(nic, "Healthy");
		const json_t *event = healthy ? NULL : standing_bad_news(placed, nic);
		bool is_false = text_equal(text_at(healthy, "status"), "False");
		const char *reported = nic->fault ?: json_text_at(event, "message");
		const char *reason = is_false ? text_at(healthy, "message") : reported;
		const char *since = is_false ? text_at(healthy, "lastTransitionTime") : event_time(event);
		AUTO_FREE char *title = device_title(nic->device, nic->rail);

		if (!reason)
			continue;
		answer_advise(placed->answer,
			      "Repair the link, or whatever else the reason names. Or delete the pod, "
			      "so that it is scheduled onto healthy devices.");
		return answer_give(placed->answer, VERDICT_UNHEALTHY, "%s on %s is unhealthy%s%s: %s", title,
				   placed->inquiry->node, *since ? " since " : "", since, reason);
	}
	return false;
}

/* Init containers come first, and hold up the rest. */
static bool held_by_container(const struct placed *placed)
{
	FOR_EACH_JSON(container, placed->containers) {
		const json_t *waiting = json_at(container, "status.state.waiting");
		const char *reason = text_at(waiting, "reason"), *failure = start_failure(container);

		if (!failure && (!*reason || text_equal(reason, "ContainerCreating") ||
				 text_equal(reason, "PodInitializing")))
			continue;
		if (failure || json_at(waiting, "message"))
			answer_show(placed->answer, "Container %s: %s", text_at(container, "name"),
				    failure ?: text_at(waiting, "message"));
		return answer_give(placed->answer, VERDICT_OTHER_CAUSE,
				   "container \"%s\" is held back by %s, and no fault of the NICs is known",
				   text_at(container, "name"), *reason ? reason : "StartError");
	}
	return false;
}

static bool not_started(const struct placed *placed)
{
	const json_t *last = NULL;

	FOR_EACH_JSON(event, placed->inquiry->events)
		last = event_is_later(event, last) && json_at(event, "source.host") ? event : last;

	const char *reason = text_at(last, "reason");
	if (text_equal(reason, "FailedCreatePodSandBox") || text_equal(reason, "FailedMount")) {
		answer_show(placed->answer, "At %s the kubelet said: %s", event_time(last),
			    text_at(last, "message"));
		return answer_give(placed->answer, VERDICT_OTHER_CAUSE,
				   "the pod is held back by %s, and no fault of the NICs is known", reason);
	}
	if (!placed->inquiry->events)
		return answer_give(placed->answer, VERDICT_CANNOT_TELL,
				   "the pod has not started on %s, and its Events could not be read",
				   placed->inquiry->node);
	return answer_give(
		placed->answer, VERDICT_STARTING,
		"the pod's NICs on %s wait for a container to start, and nothing has failed so far",
		placed->inquiry->node);
}

static bool all_well(const struct placed *placed)
{
	bool has_health = true;

	FOR_EACH_NIC(nic, placed) {
		const json_t *ready = condition_of(nic, "Ready");

		if (!is_given(placed, nic, has_started))
			return not_started(placed);
		has_health = has_health && condition_of(nic, "Healthy");
		/* That attach was another pod's, since this one's container runs. */
		if (!ready || text_equal(text_at(ready, "status"), "True") ||
		    is_ready_for(nic, "AttachFailed"))
			continue;
		answer_advise(placed->answer,
			      "If this lasts, CDI is off in the runtime: run `nicdra check` on the node.");
		return answer_give(
			placed->answer, VERDICT_CANNOT_TELL,
			"a container has started, but the daemon has not reported that it attached %s",
			nic->device);
	}
	if (!has_health && !placed->inquiry->events)
		return answer_give(placed->answer, VERDICT_CANNOT_TELL,
				   "the pod has started, but its claims have no health and its Events could "
				   "not be read");
	if (!has_health)
		answer_show(placed->answer,
			    "The claim's status has no health for its devices. So this rests on the "
			    "containers having started, and on no Event or report of a fault.");
	return answer_give(placed->answer, VERDICT_WELL, "the pod has its %zu NIC%s on %s, and %s",
			   placed->nic_count, plural(placed->nic_count), placed->inquiry->node,
			   !has_health              ? "no fault is reported"
			   : placed->nic_count == 1 ? "it is healthy"
						    : "all are healthy");
}

static bool judge(struct placed *placed, const struct demand *demand)
{
	struct inquiry *inquiry = placed->inquiry;
	const struct slice_visitor visitor = { .visit = take_slice,
					       .context = placed,
					       .node = inquiry->node };
	struct error err;

	if (has_ended(placed) || bypassed_scheduler(placed, demand))
		return true;
	if (!placed->nic_count && !placed->unread_claims)
		return answer_give(placed->answer, VERDICT_NO_NIC_CLAIMS, "the pod claims no device of %s",
				   inquiry->fleet->driver);
	placed->has_slices = inquiry_note(inquiry, fleet_slices(inquiry->fleet, &visitor, &err), &err) == 0;

	const struct prepare_failure failure = { standing_prepare_failure(placed),
						 !placed->has_others && !placed->unread_claims,
						 placed->slices_since };
	if (node_is_silent(placed) || (failure.event && why_prepare_failed(inquiry, &failure)))
		return true;
	if (attach_failed(placed) || claim_unused(placed) || (placed->nic_count && daemon_has_gone(placed)) ||
	    link_lost(placed) || unhealthy(placed))
		return true;
	if (placed->unread_claims)
		return answer_give(placed->answer, VERDICT_CANNOT_TELL, "the pod's claims could not be read");
	return held_by_container(placed) || all_well(placed);
}

bool why_placed(struct inquiry *inquiry, const struct demand *demand)
{
	AUTO(placed_clear)
	struct placed placed = { inquiry, &inquiry->answer, json_array(), .containers = json_array() };

	collect_containers(&placed, "spec.initContainers", "status.initContainerStatuses");
	collect_containers(&placed, "spec.containers", "status.containerStatuses");
	for (size_t i = 0; i < inquiry->claim_count; i++)
		collect_nics(&placed, &inquiry->claims[i]);

	bool judged = judge(&placed, demand);
	FOR_EACH_NIC(nic, &placed)
		show_nic(&placed, nic);
	return judged;
}
