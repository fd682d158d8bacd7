#include "plugin/kubelet/rpc.h"

#include <grpc/support/log.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"

/* gRPC counts its users itself, but a start must not overlap the last user's shutdown. */
static pthread_mutex_t library_mutex = PTHREAD_MUTEX_INITIALIZER;

/* Later releases of gRPC log through Abseil, and have dropped this hook along with the macro. */
#ifdef GPR_ASSERT
static void forward_log(gpr_log_func_args *line)
{
	log_debug("gRPC: %s", line->message);
}
#endif

void rpc_library_hold(void)
{
	WITH_MUTEX(&library_mutex);
#ifdef GPR_ASSERT
	gpr_set_log_function(forward_log);
#endif
	grpc_init();
}

void rpc_library_release(void)
{
	WITH_MUTEX(&library_mutex);
	grpc_shutdown_blocking();
}

static grpc_arg number_setting(const char *key, int value)
{
	return (grpc_arg){ .type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value };
}

grpc_channel_args rpc_settings(grpc_arg storage[RPC_SETTING_COUNT], int receive_limit)
{
	storage[0] = number_setting(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, receive_limit);
	/* A local socket needs no pings to measure its bandwidth, and nobody reads the statistics. */
	storage[1] = number_setting(GRPC_ARG_HTTP2_BDP_PROBE, 0);
	storage[2] = number_setting(GRPC_ARG_ENABLE_CHANNELZ, 0);
	storage[3] = (grpc_arg){ .type = GRPC_ARG_STRING,
				 .key = GRPC_ARG_DEFAULT_AUTHORITY,
				 .value.string = "localhost" };
	return (grpc_channel_args){ RPC_SETTING_COUNT, storage };
}

void rpc_start(grpc_call *call, const grpc_op *ops, size_t count, void *tag)
{
	grpc_call_error rc = grpc_call_start_batch(call, ops, count, tag, NULL);

	/* Nothing that a peer does leads here, only operations in an order that gRPC forbids. */
	if (rc != GRPC_CALL_OK) {
		log_error("bug: gRPC refused an operation: %s", grpc_call_error_to_string(rc));
		abort();
	}
}
