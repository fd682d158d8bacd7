/* What the gRPC server and client share.
 *
 * Both are given sockets that are already connected, never addresses. So gRPC resolves no name, looks for
 * no proxy, and neither creates nor removes a file. */
#pragma once

#include <grpc/grpc.h>
#include <grpc/grpc_posix.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#else
#include <grpc/grpc_security.h>
#endif

#include "base/clock.h"
#include "plugin/kubelet/message.h"

/* gRPC, with its threads, runs from the first hold to the last release. It logs at debug level. */
void rpc_library_hold(void);
void rpc_library_release(void);

/* The settings for a server or channel that takes messages of up to receive_limit bytes. */
#define RPC_SETTING_COUNT 4
grpc_channel_args rpc_settings(grpc_arg storage[RPC_SETTING_COUNT], int receive_limit);

/* Starts operations on a call. Its queue yields the tag once all have ended, well or badly. */
void rpc_start(grpc_call *call, const grpc_op *ops, size_t count, void *tag);
