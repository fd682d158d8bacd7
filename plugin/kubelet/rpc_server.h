/* A small gRPC server for unary calls and server streams. It knows nothing of Kubernetes.
 *
 * One thread takes all calls and runs their handlers, so a handler must not block. It ends its call with
 * exactly one of rpc_reply(), rpc_fail() and rpc_subscribe(): at once, or later from any thread. Until
 * then the call and its request stay valid, even if the client hangs up. */
#pragma once

#include <grpc/status.h>

#include "base/clock.h"
#include "plugin/kubelet/message.h"

struct rpc_server;
struct rpc_call;

struct rpc_method {
	const char *path; /* "/package.Service/Method"; NULL ends a table */
	const ProtobufCMessageDescriptor *request_type;
	void (*handle)(struct rpc_call *call, const void *request, void *context);
};

struct rpc_service {
	const struct rpc_method *methods;
	void *context;
};

/* Copies the array. The tables and contexts must outlive the server. */
int rpc_server_start(const struct rpc_service *services, size_t count, struct rpc_server **ret,
		     struct error *err);

/* Takes over a connected, non-blocking socket, and serves it for as long as the client keeps it open. */
void rpc_server_adopt(struct rpc_server *server, int fd);

/* Ends the streams, delivers the replies that are on their way, hangs up and frees the server. It waits
 * for every call that a handler has yet to end. Accepts NULL. */
void rpc_server_stop(struct rpc_server *server);

/* How long the client will go on waiting; INT32_MAX if it set no deadline. */
msec_t rpc_time_left(const struct rpc_call *call);

void rpc_reply(struct rpc_call *call, const ProtobufCMessage *reply);
/* Also logs the reason. */
void rpc_fail(struct rpc_call *call, grpc_status_code status, const char *reason);

/* Makes the call a stream of the messages of this type that are published from now on. */
void rpc_subscribe(struct rpc_call *call, const ProtobufCMessageDescriptor *type);
bool rpc_has_subscribers(struct rpc_server *server, const ProtobufCMessageDescriptor *type);

/* Never blocks. A message is a whole state that replaces the one before it: a stream skips one that equals
 * its last, and a slow reader gets only the newest. */
void rpc_publish(struct rpc_server *server, const ProtobufCMessage *message);
