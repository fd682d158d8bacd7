/* protobuf-c leaves a proto3 string off the wire if it is NULL or empty, so neither needs a test here. */
#include "plugin/kubelet/dra_reply.h"

#include "proto/dra.pb-c.h"

static Dra__Device *make_device(struct arena *arena, struct prepared_device *from, enum reply_version version)
{
	Dra__Device *device = message_new(arena, &dra__device__descriptor);

	device->requests = &from->request;
	device->n_requests = from->request ? 1 : 0;
	device->pool = from->pool;
	device->name = from->device;
	device->cdi_ids = &from->cdi_id;
	device->n_cdi_ids = 1;
	if (version == REPLY_V1)
		device->share_id = from->share_id;
	return device;
}

static Dra__PrepareReply__ClaimsEntry *prepare_entry(struct arena *arena, const struct claim_result *result,
						     enum reply_version version)
{
	Dra__PrepareReply__ClaimsEntry *entry =
		message_new(arena, &dra__prepare_reply__claims_entry__descriptor);
	Dra__Prepared *value = message_new(arena, &dra__prepared__descriptor);

	value->error = result->error;
	MESSAGE_RESERVE(arena, value->devices, result->prepared.count);
	for (size_t i = 0; i < result->prepared.count; i++)
		value->devices[value->n_devices++] =
			make_device(arena, &result->prepared.devices[i], version);
	entry->key = result->uid;
	entry->value = value;
	return entry;
}

static Dra__LegacyPrepareReply__ClaimsEntry *legacy_entry(struct arena *arena,
							  const struct claim_result *result)
{
	Dra__LegacyPrepareReply__ClaimsEntry *entry =
		message_new(arena, &dra__legacy_prepare_reply__claims_entry__descriptor);
	Dra__LegacyPrepared *value = message_new(arena, &dra__legacy_prepared__descriptor);

	value->error = result->error;
	MESSAGE_RESERVE(arena, value->cdi_ids, result->prepared.count);
	for (size_t i = 0; i < result->prepared.count; i++)
		value->cdi_ids[value->n_cdi_ids++] = result->prepared.devices[i].cdi_id;
	entry->key = result->uid;
	entry->value = value;
	return entry;
}

static Dra__UnprepareReply__ClaimsEntry *unprepare_entry(struct arena *arena,
							 const struct claim_result *result)
{
	Dra__UnprepareReply__ClaimsEntry *entry =
		message_new(arena, &dra__unprepare_reply__claims_entry__descriptor);

	entry->key = result->uid;
	/* Success is an empty value, not a missing one. */
	entry->value = message_new(arena, &dra__unprepared__descriptor);
	entry->value->error = result->error;
	return entry;
}

const ProtobufCMessage *dra_reply_make(struct arena *arena, enum reply_version version,
				       const struct claim_result *results, size_t count)
{
	if (version == REPLY_UNPREPARE) {
		Dra__UnprepareReply *reply = message_new(arena, &dra__unprepare_reply__descriptor);

		MESSAGE_RESERVE(arena, reply->claims, count);
		for (size_t i = 0; i < count; i++)
			reply->claims[reply->n_claims++] = unprepare_entry(arena, &results[i]);
		return &reply->base;
	}
	if (version == REPLY_V1ALPHA3) {
		Dra__LegacyPrepareReply *reply = message_new(arena, &dra__legacy_prepare_reply__descriptor);

		MESSAGE_RESERVE(arena, reply->claims, count);
		for (size_t i = 0; i < count; i++)
			reply->claims[reply->n_claims++] = legacy_entry(arena, &results[i]);
		return &reply->base;
	}

	Dra__PrepareReply *reply = message_new(arena, &dra__prepare_reply__descriptor);

	MESSAGE_RESERVE(arena, reply->claims, count);
	for (size_t i = 0; i < count; i++)
		reply->claims[reply->n_claims++] = prepare_entry(arena, &results[i], version);
	return &reply->base;
}
