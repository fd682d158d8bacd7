/* A call names the claims of one pod. Each becomes a task on a worker thread, and the task that ends last
 * sends the reply. A claim's failure goes into its own entry, from where it reaches the pod's events; the
 * call as a whole fails only if the request makes no sense. */
#include "plugin/kubelet/dra.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/text.h"
#include "base/workers.h"
#include "plugin/kubelet/dra_reply.h"
#include "plugin/kubelet/named_resources.h"
#include "plugin/model/pod_request.h"
#include "proto/dra.pb-c.h"

#define CLAIMS_MAX 1024
#define WORK_LIMIT_MS 40000 /* The kubelet waits 45 s. */
#define PREPARE_THREADS 16
#define UNPREPARE_THREADS 8

struct dra {
	const struct kubelet_options *options;
	/* Two pools: prepares may all be waiting for the API server, which an unprepare does not need. */
	struct workers *preparers, *unpreparers;
};

struct task {
	struct batch *batch;
	const struct requested_claim *claim;
	struct claim_result *result;
};

struct batch {
	const struct kubelet_options *options;
	struct rpc_call *call;
	enum reply_version version;
	msec_t deadline;
	struct pod_request request;
	struct task *tasks; /* These two have an item for each of its claims. */
	struct claim_result *results;
	atomic_size_t references;
};

struct dra *dra_new(const struct kubelet_options *options)
{
	struct dra *dra = xcalloc(1, sizeof(*dra));

	dra->options = options;
	dra->preparers = workers_new("prepare", PREPARE_THREADS);
	dra->unpreparers = workers_new("unprepare", UNPREPARE_THREADS);
	return dra;
}

void dra_drain(struct dra *dra)
{
	workers_drain(dra->preparers);
	workers_drain(dra->unpreparers);
}

void dra_free(struct dra *dra)
{
	workers_free(dra->preparers);
	workers_free(dra->unpreparers);
	free(dra);
}

static void batch_unref(struct batch *batch)
{
	if (--batch->references > 0)
		return;

	AUTO(drop_arena) struct arena *arena = arena_new();

	rpc_reply(batch->call, dra_reply_make(arena, batch->version, batch->results, batch->request.count));
	for (size_t i = 0; i < batch->request.count; i++) {
		allocation_free(batch->request.claims[i].sent);
		prepared_clear(&batch->results[i].prepared);
		free(batch->results[i].error);
	}
	json_decref(batch->request.link_names);
	pthread_mutex_destroy(&batch->request.mutex);
	free(batch->request.claims);
	free(batch->results);
	free(batch->tasks);
	free(batch);
}

/* For a claim that never reaches a callback, which would have logged its failure. */
static void refuse(struct task *task, const char *reason)
{
	log_warn("claim %s/%s: %s", task->claim->ref.namespace, task->claim->ref.name, reason);
	task->result->error = xstrdup(reason);
}

static void run_callback(struct task *task)
{
	const struct batch *batch = task->batch;
	const struct kubelet_options *options = batch->options;
	const struct claim_ref claim = task->claim->ref;
	const struct allocation *allocation = task->claim->sent;
	/* The kubelet would take an empty text for success. */
	struct error err = { "failed for an unknown reason" };
	int rc;

	if (batch->version == REPLY_UNPREPARE)
		rc = options->unprepare(options->context, &claim, batch->deadline, &err);
	else
		rc = options->prepare(options->context, &claim, allocation, batch->deadline,
				      &task->result->prepared, &err);
	if (rc < 0) {
		prepared_clear(&task->result->prepared);
		task->result->error = xstrdup(err.text);
	}
}

static void run_task(void *argument)
{
	struct task *task = argument;

	if (clock_until(task->batch->deadline) == 0)
		refuse(task, "timed out while waiting behind other claims; the kubelet will try again");
	else
		run_callback(task);
	batch_unref(task->batch);
}

/* The reply is a map, so a claim that is named twice gets one task. */
static void add_task(struct batch *batch, const Dra__Claim *claim)
{
	for (size_t i = 0; i < batch->request.count; i++) {
		if (text_equal(batch->results[i].uid, claim->uid))
			return;
	}

	size_t at = batch->request.count++;
	struct requested_claim *requested = &batch->request.claims[at];
	struct error err;

	requested->ref = (struct claim_ref){ claim->namespace_, claim->name, claim->uid, &batch->request };
	batch->results[at].uid = claim->uid;
	batch->tasks[at] = (struct task){ batch, requested, &batch->results[at] };
	if (batch->version == REPLY_V1ALPHA3 && claim->n_handles > 0 &&
	    named_resources_allocation(claim->handles, claim->n_handles, &requested->sent, &err) < 0)
		refuse(&batch->tasks[at], err.text);
}

static void start_batch(struct dra *dra, struct rpc_call *call, const Dra__Request *request,
			enum reply_version version)
{
	struct error err;

	if (request->n_claims > CLAIMS_MAX) {
		error_format(&err, 0, "the request names %zu claims, and the limit is %d", request->n_claims,
			     CLAIMS_MAX);
		rpc_fail(call, GRPC_STATUS_INVALID_ARGUMENT, err.text);
		return;
	}

	struct workers *workers = version == REPLY_UNPREPARE ? dra->unpreparers : dra->preparers;
	struct batch *batch = xcalloc(1, sizeof(*batch));

	*batch = (struct batch){
		.options = dra->options,
		.call = call,
		.version = version,
		/* Work ends early, so that the user sees why it failed instead of "deadline exceeded". */
		.deadline = clock_now() + MIN(rpc_time_left(call) * 8 / 9, WORK_LIMIT_MS),
		.request = { .claims = xcalloc(request->n_claims, sizeof(*batch->request.claims)),
			     .mutex = PTHREAD_MUTEX_INITIALIZER },
		.tasks = xcalloc(request->n_claims, sizeof(*batch->tasks)),
		.results = xcalloc(request->n_claims, sizeof(*batch->results)),
	};
	for (size_t i = 0; i < request->n_claims; i++)
		add_task(batch, request->claims[i]);

	batch->references = 1;
	for (size_t i = 0; i < batch->request.count; i++) {
		if (batch->results[i].error)
			continue;
		batch->references++;
		if (workers_submit(workers, run_task, &batch->tasks[i], &err) < 0) {
			refuse(&batch->tasks[i], err.text);
			batch->references--;
		}
	}
	batch_unref(batch);
}

/* 1.30 and 1.31 call the same path and expect different replies. Only 1.30 sends handles. */
static void prepare_v1alpha(struct rpc_call *call, const void *message, void *dra)
{
	const Dra__Request *request = message;
	enum reply_version version = REPLY_V1BETA1;

	for (size_t i = 0; i < request->n_claims; i++) {
		if (request->claims[i]->n_handles > 0 || *request->claims[i]->opaque_handle)
			version = REPLY_V1ALPHA3;
	}
	start_batch(dra, call, request, version);
}

static void prepare_v1beta1(struct rpc_call *call, const void *request, void *dra)
{
	start_batch(dra, call, request, REPLY_V1BETA1);
}

static void prepare_v1(struct rpc_call *call, const void *request, void *dra)
{
	start_batch(dra, call, request, REPLY_V1);
}

static void unprepare(struct rpc_call *call, const void *request, void *dra)
{
	start_batch(dra, call, request, REPLY_UNPREPARE);
}

#define V1ALPHA "/v1alpha3.Node/"
#define V1BETA1 "/k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin/"
#define V1 "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/"

const struct rpc_method dra_methods[] = {
	{ V1ALPHA "NodePrepareResources", &dra__request__descriptor, prepare_v1alpha },
	{ V1ALPHA "NodeUnprepareResources", &dra__request__descriptor, unprepare },
	{ V1BETA1 "NodePrepareResources", &dra__request__descriptor, prepare_v1beta1 },
	{ V1BETA1 "NodeUnprepareResources", &dra__request__descriptor, unprepare },
	{ V1 "NodePrepareResources", &dra__request__descriptor, prepare_v1 },
	{ V1 "NodeUnprepareResources", &dra__request__descriptor, unprepare },
	{ 0 },
};
