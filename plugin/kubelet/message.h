/* Building, packing and unpacking protobuf-c messages. */
#pragma once

#include <grpc/byte_buffer.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#include "base/error.h"

/* A message that is being built is a tree of small parts. They all live in one arena and are freed
 * with it, while its strings are borrowed from the model. */
struct arena;

struct arena *arena_new(void);
void arena_free(struct arena *arena);
DEFINE_DROP(arena, struct arena, arena_free)
void *arena_array(struct arena *arena, size_t count, size_t size); /* zeroed */
char *arena_text(struct arena *arena, const char *text);

/* An empty message of the type. */
void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *type);

/* Makes room for count elements in a repeated field. */
#define MESSAGE_RESERVE(arena, field, count) ((field) = arena_array((arena), (count), sizeof(*(field))))

/* The caller unrefs the slice. */
grpc_slice message_pack(const ProtobufCMessage *message);

/* Refuses what does not parse, and strings that are not UTF-8. Free *ret with message_free(). */
int message_unpack(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *buffer, ProtobufCMessage **ret,
		   struct error *err);
void message_free(ProtobufCMessage *message); /* Accepts NULL. */
DEFINE_DROP(message, ProtobufCMessage, message_free)

/* Whether a string field may hold the text. protobuf-c never checks; the kubelet does. */
bool message_text_is_valid(const char *text);
