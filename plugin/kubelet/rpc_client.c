#include "plugin/kubelet/rpc_client.h"

#include <grpc/support/time.h>
#include <stdlib.h>

#include "plugin/kubelet/rpc.h"
#include "plugin/kubelet/unix_socket.h"

#define REPLY_LIMIT (16 * 1024 * 1024)

struct rpc_client {
	grpc_channel *channel;
	grpc_completion_queue *queue;
};

int rpc_client_open(const char *socket_path, struct rpc_client **ret, struct error *err)
{
	int fd = unix_socket_connect(socket_path, err);

	if (fd < 0)
		return fd;
	rpc_library_hold();

	struct rpc_client *client = xcalloc(1, sizeof(*client));
	grpc_channel_credentials *plain = grpc_insecure_credentials_create();
	grpc_arg storage[RPC_SETTING_COUNT];
	grpc_channel_args settings = rpc_settings(storage, REPLY_LIMIT);

	client->channel = grpc_channel_create_from_fd("localhost", fd, plain, &settings);
	client->queue = grpc_completion_queue_create_for_pluck(NULL);
	grpc_channel_credentials_release(plain);
	*ret = client;
	return 0;
}

void rpc_client_close(struct rpc_client *client)
{
	if (!client)
		return;
	grpc_channel_destroy(client->channel);
	grpc_completion_queue_destroy(client->queue);
	rpc_library_release();
	free(client);
}

int rpc_client_call(struct rpc_client *client, const char *method, const ProtobufCMessage *request,
		    const ProtobufCMessageDescriptor *reply_type, msec_t deadline, ProtobufCMessage **ret,
		    struct error *err)
{
	gpr_timespec until = gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
					  gpr_time_from_millis(clock_until(deadline), GPR_TIMESPAN));
	grpc_call *call =
		grpc_channel_create_call(client->channel, NULL, GRPC_PROPAGATE_DEFAULTS, client->queue,
					 grpc_slice_from_static_string(method), NULL, until, NULL);
	grpc_slice bytes = message_pack(request), reason = grpc_empty_slice();
	grpc_byte_buffer *outgoing = grpc_raw_byte_buffer_create(&bytes, 1), *incoming = NULL;
	grpc_metadata_array headers = { 0 }, trailers = { 0 };
	grpc_status_code status = GRPC_STATUS_UNKNOWN;
	const grpc_op ops[] = {
		{ .op = GRPC_OP_SEND_INITIAL_METADATA },
		{ .op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = outgoing },
		{ .op = GRPC_OP_SEND_CLOSE_FROM_CLIENT },
		{ .op = GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = { &headers } },
		{ .op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &incoming },
		{ .op = GRPC_OP_RECV_STATUS_ON_CLIENT,
		  .data.recv_status_on_client = { .trailing_metadata = &trailers,
						  .status = &status,
						  .status_details = &reason } },
	};
	int rc;

	/* The call's own deadline ends this wait. */
	rpc_start(call, ops, ARRAY_SIZE(ops), call);
	grpc_completion_queue_pluck(client->queue, call, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);

	if (status == GRPC_STATUS_OK)
		rc = message_unpack(reply_type, incoming, ret, err);
	else
		rc = error_set(err, status == GRPC_STATUS_DEADLINE_EXCEEDED ? -ETIMEDOUT : -EIO,
			       "%.*s (gRPC status %d)", (int)GRPC_SLICE_LENGTH(reason),
			       (const char *)GRPC_SLICE_START_PTR(reason), status);

	grpc_metadata_array_destroy(&headers);
	grpc_metadata_array_destroy(&trailers);
	grpc_byte_buffer_destroy(incoming);
	grpc_byte_buffer_destroy(outgoing);
	grpc_slice_unref(reason);
	grpc_slice_unref(bytes);
	grpc_call_unref(call);
	return rc < 0 ? error_wrap(err, rc, "%s", method) : 0;
}
