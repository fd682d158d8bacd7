/* Blocking unary gRPC calls over a Unix socket. */
#pragma once

#include "base/clock.h"
#include "plugin/kubelet/message.h"

struct rpc_client;

/* -ENOENT: there is no such socket. */
int rpc_client_open(const char *socket_path, struct rpc_client **ret, struct error *err);
void rpc_client_close(struct rpc_client *client); /* Accepts NULL. */
DEFINE_DROP(rpc_client, struct rpc_client, rpc_client_close)

/* Free *ret with message_free(). */
int rpc_client_call(struct rpc_client *client, const char *method, const ProtobufCMessage *request,
		    const ProtobufCMessageDescriptor *reply_type, msec_t deadline, ProtobufCMessage **ret,
		    struct error *err);
