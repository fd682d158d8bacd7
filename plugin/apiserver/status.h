/* Writes status.devices of claims by server-side apply, on a thread of its own. A write that fails is
 * repeated with back-off for as long as its claim has the devices. A cluster without the field is left alone.
 * Events go the same way, after the statuses that are due. */
#pragma once

#include <jansson.h>

#include "plugin/apiserver/client.h"
#include "plugin/apiserver/event.h"
#include "plugin/model/allocation.h"

struct status_writer;

/* driver and node must outlive the writer. Each Event has a file in the folder unsent until it is written, so
 * that the next daemon sends what this one could not. */
int status_writer_start(struct api *api, const char *driver, const char *node, const char *unsent,
			struct status_writer **ret, struct error *err);
/* Drops what is queued, and waits for a write that is under way: call api_cancel() first. Accepts NULL. */
void status_writer_stop(struct status_writer *writer);

/* Any thread; never blocks. Takes over devices, the array of all this driver's entries in v1's form.
 * It replaces what is still queued for that claim. With only_if_different, the claim
 * is read first and left alone if it says the same but for the times, and a condition whose status has
 * not changed keeps its time. It is not written before due. */
void status_writer_submit(struct status_writer *writer, const struct claim_ref *claim, json_t *devices,
			  bool only_if_different, msec_t due);

/* Likewise, to remove the driver's entries while the claim is allocated on this node. The file note, unless
 * that is NULL, is deleted once nothing is left to remove. */
void status_writer_clear(struct status_writer *writer, const struct claim_ref *claim, const char *note,
			 msec_t due);

/* Any thread; waits only for the disk. An Event that the server refuses is logged and dropped. */
void status_writer_tell(struct status_writer *writer, const struct event *event);

/* Any thread: the writes that were refused are due now. */
void status_writer_retry(struct status_writer *writer);

/* Whether two values of status.devices say the same about the driver's devices, but for order and times. */
bool status_devices_equal(const json_t *a, const json_t *b, const char *driver);
