/* gRPC core is asynchronous: one starts a batch of operations with a tag, and a completion queue yields the
 * tag when the batch is over. Here a tag is a struct step, which says what to do next:
 *
 *   on_arrived ─► on_request ─► handler ─► rpc_reply() or rpc_fail() ─► on_over
 *        │                          └────► rpc_subscribe() ─► rpc_publish() ⇄ on_sent
 *        └──────► on_over, when the call closes for whatever reason
 *
 * Each batch under way holds a reference to its call, and so does the handler until it ends the call. */
#include "plugin/kubelet/rpc_server.h"

#include <grpc/support/time.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "base/log.h"
#include "base/thread.h"
#include "plugin/kubelet/rpc.h"

#define REQUEST_LIMIT (1024 * 1024)
/* How long a stop waits for clients to read what was sent to them. */
#define FLUSH_MS 2000

struct step {
	struct rpc_call *call;
	void (*done)(struct rpc_call *call, bool ok);
};

struct rpc_call {
	struct rpc_server *server;
	struct rpc_call *prev, *next;
	int references;
	struct step arrived, received, sent, finished, closed;

	grpc_call *grpc;
	grpc_call_details details;
	grpc_metadata_array metadata;
	grpc_byte_buffer *incoming, *outgoing; /* outgoing is NULL unless a send is under way */
	ProtobufCMessage *request;
	int cancelled;
	bool opened; /* its headers have been sent */
	bool over;   /* nothing more can be sent */

	/* Of a stream. */
	const ProtobufCMessageDescriptor *subscription;
	grpc_slice newest;
	bool has_newest, newest_is_unsent;
};

struct rpc_server {
	struct rpc_service *services;
	size_t service_count;
	grpc_server *grpc;
	grpc_completion_queue *queue;
	pthread_t thread;

	pthread_mutex_t mutex; /* guards what follows, and every call */
	pthread_cond_t call_freed;
	struct rpc_call *calls;
	bool stopping;
};

static void await_call(struct rpc_server *server);

/* The functions from here to await_call() run with the mutex held. */

static void call_unref(struct rpc_call *call)
{
	if (--call->references > 0)
		return;
	if (call->grpc) {
		DL_DELETE(call->server->calls, call);
		pthread_cond_signal(&call->server->call_freed);
		grpc_call_unref(call->grpc);
	}
	grpc_call_details_destroy(&call->details);
	grpc_metadata_array_destroy(&call->metadata);
	grpc_byte_buffer_destroy(call->incoming);
	grpc_byte_buffer_destroy(call->outgoing);
	grpc_slice_unref(call->newest);
	message_free(call->request);
	free(call);
}

static void start_step(struct step *step, const grpc_op *ops, size_t count)
{
	step->call->references++;
	rpc_start(step->call->grpc, ops, count, step);
}

static grpc_op send_op(struct rpc_call *call, grpc_slice bytes)
{
	call->outgoing = grpc_raw_byte_buffer_create(&bytes, 1);
	return (grpc_op){ .op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->outgoing };
}

/* The headers go with the first thing that is sent, which saves a write. ops has room for one more. */
static void send_step(struct step *step, grpc_op *ops, size_t count)
{
	if (!step->call->opened)
		ops[count++] = (grpc_op){ .op = GRPC_OP_SEND_INITIAL_METADATA };
	step->call->opened = true;
	start_step(step, ops, count);
}

/* Sends the status, after the reply if there is one. */
static void finish(struct rpc_call *call, const grpc_slice *reply, grpc_status_code status,
		   const char *reason)
{
	if (call->over)
		return;

	grpc_slice details = grpc_slice_from_copied_string(reason);
	grpc_op ops[3] = { { .op = GRPC_OP_SEND_STATUS_FROM_SERVER,
			     .data.send_status_from_server = { .status = status,
							       .status_details = &details } } };

	if (reply)
		ops[1] = send_op(call, *reply);
	call->over = true;
	send_step(&call->finished, ops, reply ? 2 : 1);
	grpc_slice_unref(details);
}

/* gRPC allows one send at a time on a call, so on_sent() comes back here. */
static void send_newest(struct rpc_call *call)
{
	if (call->over || call->outgoing || !call->newest_is_unsent)
		return;

	grpc_op ops[2] = { send_op(call, call->newest) };

	call->newest_is_unsent = false;
	send_step(&call->sent, ops, 1);
}

static void on_sent(struct rpc_call *call, bool ok)
{
	grpc_byte_buffer_destroy(TAKE(call->outgoing));
	if (ok)
		send_newest(call);
}

static void on_over(struct rpc_call *call, bool ok)
{
	(void)ok;
	call->over = true;
}

static const struct rpc_method *find_method(const struct rpc_call *call, void **ret_context)
{
	for (size_t i = 0; i < call->server->service_count; i++) {
		const struct rpc_service *service = &call->server->services[i];

		for (const struct rpc_method *method = service->methods; method->path; method++) {
			if (grpc_slice_str_cmp(call->details.method, method->path) == 0) {
				*ret_context = service->context;
				return method;
			}
		}
	}
	return NULL;
}

/* The one exception: handlers call back into this file, so they run without the mutex. */
static void dispatch(struct rpc_call *call)
{
	void *context = NULL;
	const struct rpc_method *method = find_method(call, &context);
	struct error err;

	if (!method)
		rpc_fail(call, GRPC_STATUS_UNIMPLEMENTED, "this plugin has no such method");
	else if (message_unpack(method->request_type, call->incoming, &call->request, &err) < 0)
		rpc_fail(call, GRPC_STATUS_INVALID_ARGUMENT, err.text);
	else
		method->handle(call, call->request, context);
}

static void on_request(struct rpc_call *call, bool ok)
{
	if (!ok) {
		finish(call, NULL, GRPC_STATUS_CANCELLED, "the request did not arrive");
		return;
	}
	call->references++; /* The handler's. */
	pthread_mutex_unlock(&call->server->mutex);
	dispatch(call);
	pthread_mutex_lock(&call->server->mutex);
}

static void on_arrived(struct rpc_call *call, bool ok)
{
	const grpc_op closing = { .op = GRPC_OP_RECV_CLOSE_ON_SERVER,
				  .data.recv_close_on_server.cancelled = &call->cancelled };
	const grpc_op opening = { .op = GRPC_OP_RECV_MESSAGE,
				  .data.recv_message.recv_message = &call->incoming };

	await_call(call->server);
	if (!ok)
		return;
	DL_APPEND(call->server->calls, call);
	start_step(&call->closed, &closing, 1);
	start_step(&call->received, &opening, 1);
}

/* Each request to gRPC yields one call, so one is always kept waiting. */
static void await_call(struct rpc_server *server)
{
	if (server->stopping)
		return;

	struct rpc_call *call = xcalloc(1, sizeof(*call));

	*call = (struct rpc_call){
		.server = server,
		.references = 1,
		.arrived = { call, on_arrived },
		.received = { call, on_request },
		.sent = { call, on_sent },
		.finished = { call, on_over },
		.closed = { call, on_over },
		.newest = grpc_empty_slice(),
	};
	grpc_call_details_init(&call->details);
	grpc_metadata_array_init(&call->metadata);
	grpc_server_request_call(server->grpc, &call->grpc, &call->details, &call->metadata, server->queue,
				 server->queue, &call->arrived);
}

static void *serve(void *argument)
{
	struct rpc_server *server = argument;

	for (;;) {
		grpc_event event =
			grpc_completion_queue_next(server->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);

		if (event.type == GRPC_QUEUE_SHUTDOWN)
			return NULL;
		if (event.tag == server) { /* From shut_down(): the last call and connection are gone. */
			grpc_completion_queue_shutdown(server->queue);
			continue;
		}

		WITH_MUTEX(&server->mutex);
		const struct step *step = event.tag;

		step->done(step->call, event.success);
		call_unref(step->call);
	}
}

static void shut_down(struct rpc_server *server)
{
	WITH_MUTEX(&server->mutex);
	msec_t deadline = clock_now() + FLUSH_MS;
	struct rpc_call *call;

	server->stopping = true;
	DL_FOREACH(server->calls, call) {
		/* Not OK, which would tell the client that there is no point in asking again. */
		if (call->subscription)
			finish(call, NULL, GRPC_STATUS_UNAVAILABLE, "the plugin is stopping");
	}
	while (server->calls && clock_until(deadline) > 0)
		thread_wait_until(&server->call_freed, &server->mutex, deadline);
	grpc_server_shutdown_and_notify(server->grpc, server->queue, server);
	grpc_server_cancel_all_calls(server->grpc);
}

static void server_free(struct rpc_server *server)
{
	grpc_server_destroy(server->grpc);
	grpc_completion_queue_destroy(server->queue);
	rpc_library_release();
	free(server->services);
	free(server);
}

int rpc_server_start(const struct rpc_service *services, size_t count, struct rpc_server **ret,
		     struct error *err)
{
	struct rpc_server *server = xcalloc(1, sizeof(*server));
	grpc_arg storage[RPC_SETTING_COUNT];
	grpc_channel_args settings = rpc_settings(storage, REQUEST_LIMIT);

	rpc_library_hold();
	*server = (struct rpc_server){
		.services = memcpy(xcalloc(count, sizeof(*services)), services, count * sizeof(*services)),
		.service_count = count,
		.grpc = grpc_server_create(&settings, NULL),
		.queue = grpc_completion_queue_create_for_next(NULL),
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.call_freed = PTHREAD_COND_INITIALIZER,
	};
	grpc_server_register_completion_queue(server->grpc, server->queue, NULL);
	grpc_server_start(server->grpc);
	await_call(server);

	int rc = thread_start("grpc-server", serve, server, &server->thread, err);

	if (rc < 0) {
		shut_down(server);
		serve(server);
		server_free(server);
		return rc;
	}
	*ret = server;
	return 0;
}

void rpc_server_adopt(struct rpc_server *server, int fd)
{
	grpc_server_credentials *plain = grpc_insecure_server_credentials_create();

	grpc_server_add_channel_from_fd(server->grpc, fd, plain);
	grpc_server_credentials_release(plain);
}

void rpc_server_stop(struct rpc_server *server)
{
	if (!server)
		return;
	shut_down(server);
	pthread_join(server->thread, NULL);
	/* The thread that ended the last call may still be on its way out of the mutex. */
	pthread_mutex_lock(&server->mutex);
	pthread_mutex_unlock(&server->mutex);
	server_free(server);
}

msec_t rpc_time_left(const struct rpc_call *call)
{
	gpr_timespec deadline = gpr_convert_clock_type(call->details.deadline, GPR_CLOCK_MONOTONIC);

	return gpr_time_to_millis(gpr_time_sub(deadline, gpr_now(GPR_CLOCK_MONOTONIC)));
}

void rpc_reply(struct rpc_call *call, const ProtobufCMessage *reply)
{
	grpc_slice bytes = message_pack(reply);
	WITH_MUTEX(&call->server->mutex);

	finish(call, &bytes, GRPC_STATUS_OK, "");
	grpc_slice_unref(bytes);
	call_unref(call);
}

void rpc_fail(struct rpc_call *call, grpc_status_code status, const char *reason)
{
	log_warn("refused %.*s: %s", (int)GRPC_SLICE_LENGTH(call->details.method),
		 (const char *)GRPC_SLICE_START_PTR(call->details.method), reason);

	WITH_MUTEX(&call->server->mutex);
	finish(call, NULL, status, reason);
	call_unref(call);
}

void rpc_subscribe(struct rpc_call *call, const ProtobufCMessageDescriptor *type)
{
	WITH_MUTEX(&call->server->mutex);
	call->subscription = type;
	call_unref(call); /* From here on, the wait for its closing keeps it alive. */
}

bool rpc_has_subscribers(struct rpc_server *server, const ProtobufCMessageDescriptor *type)
{
	WITH_MUTEX(&server->mutex);
	struct rpc_call *call;

	DL_SEARCH_SCALAR(server->calls, call, subscription, type);
	return call != NULL;
}

void rpc_publish(struct rpc_server *server, const ProtobufCMessage *message)
{
	grpc_slice bytes = message_pack(message);
	WITH_MUTEX(&server->mutex);
	struct rpc_call *call;

	DL_FOREACH(server->calls, call) {
		if (call->subscription != message->descriptor ||
		    (call->has_newest && grpc_slice_eq(call->newest, bytes)))
			continue;
		grpc_slice_unref(call->newest);
		call->newest = grpc_slice_ref(bytes);
		call->has_newest = call->newest_is_unsent = true;
		send_newest(call);
	}
	grpc_slice_unref(bytes);
}
