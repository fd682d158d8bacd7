#include "plugin/kubelet/message.h"

#include <grpc/byte_buffer_reader.h>
#include <jansson.h>
#include <obstack.h>
#include <stdlib.h>
#include <string.h>

struct arena {
	struct obstack stack;
};

static void *new_chunk(long size)
{
	return xcalloc(1, size);
}

struct arena *arena_new(void)
{
	struct arena *arena = xcalloc(1, sizeof(*arena));

	obstack_specify_allocation(&arena->stack, 0, 0, new_chunk, free);
	return arena;
}

void arena_free(struct arena *arena)
{
	if (arena)
		obstack_free(&arena->stack, NULL);
	free(arena);
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
	/* Chunks start out zeroed, and no part of one is used twice. */
	return obstack_alloc(&arena->stack, count * size); /* NOLINT(performance-no-int-to-ptr) */
}

char *arena_text(struct arena *arena, const char *text)
{
	size_t size = strlen(text) + 1;

	return memcpy(arena_array(arena, size, 1), text, size);
}

void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *type)
{
	void *message = arena_array(arena, 1, type->sizeof_message);

	protobuf_c_message_init(type, message);
	return message;
}

grpc_slice message_pack(const ProtobufCMessage *message)
{
	grpc_slice bytes = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));

	protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(bytes));
	return bytes;
}

bool message_text_is_valid(const char *text)
{
	json_auto_t *checked = json_string(text);

	return checked != NULL;
}

/* The name of a string field, at any depth, that is not UTF-8; or NULL. */
static const char *find_invalid_text(const ProtobufCMessage *message)
{
	for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
		void *const *values = (void *const *)((const char *)message + field->offset);
		size_t count = 1;

		if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
			continue;
		if (field->label == PROTOBUF_C_LABEL_REPEATED) {
			count = *(const size_t *)((const char *)message + field->quantifier_offset);
			values = *values;
		}
		for (size_t j = 0; j < count && values[j]; j++) {
			const char *invalid = NULL;

			if (field->type == PROTOBUF_C_TYPE_MESSAGE)
				invalid = find_invalid_text(values[j]);
			else if (!message_text_is_valid(values[j]))
				invalid = field->name;
			if (invalid)
				return invalid;
		}
	}
	return NULL;
}

int message_unpack(const ProtobufCMessageDescriptor *type, grpc_byte_buffer *buffer, ProtobufCMessage **ret,
		   struct error *err)
{
	grpc_byte_buffer_reader reader;

	/* An empty message is a buffer of no bytes, so NULL means that none came. */
	if (!buffer || !grpc_byte_buffer_reader_init(&reader, buffer))
		return error_set(err, -EBADMSG, "no message came");

	grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
	AUTO(drop_message)
	ProtobufCMessage *message =
		protobuf_c_message_unpack(type, NULL, GRPC_SLICE_LENGTH(bytes), GRPC_SLICE_START_PTR(bytes));

	grpc_slice_unref(bytes);
	grpc_byte_buffer_reader_destroy(&reader);
	if (!message)
		return error_set(err, -EBADMSG, "the message does not parse as this method's protobuf type");

	const char *invalid = find_invalid_text(message);

	if (invalid)
		return error_set(err, -EBADMSG, "the message's field \"%s\" is not valid UTF-8", invalid);
	*ret = TAKE(message);
	return 0;
}

void message_free(ProtobufCMessage *message)
{
	if (message)
		protobuf_c_message_free_unpacked(message, NULL);
}
