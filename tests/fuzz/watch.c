/* What the API server sends: lists and watch streams, of claims and slices. */
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/claim.h"
#include "plugin/apiserver/slice.h"
#include "plugin/apiserver/stream.h"
#include "tests/fuzz/fuzz.h"

static void on_item(void *count, const json_t *object)
{
	AUTO(drop_allocation) struct allocation *allocation = NULL;
	struct slice slice;
	struct error err;

	++*(size_t *)count;
	slice_read(object, &slice);
	slice_clear(&slice);
	if (api_claim_parse(object, "nic.dra", "uid", &allocation, &err) < 0) {
		PROMISE(fuzz_is_line(err.text));
		return;
	}
	for (size_t i = 0; i < allocation->count; i++)
		PROMISE(allocation->results[i].request && allocation->results[i].device);
}

static void on_event(void *count, const json_t *object, bool deleted)
{
	(void)deleted;
	on_item(count, object);
}

static int feed(struct bytes input, size_t step, size_t *count, struct error *err)
{
	AUTO(watch_stream_clear) struct watch_stream stream = { .on_event = on_event, .context = count };
	int rc = 0;

	for (size_t at = 0; rc == 0 && at < input.size; at += step)
		rc = watch_stream_feed(&stream, input.data + at, MIN(step, input.size - at), err);
	return rc;
}

/* A list, or else a stream, which must give the same however it is cut. */
int fuzz_watch(struct bytes input, struct error *err)
{
	static const char *const keys[] = { "metadata", "name", "uid", "status", "reservedFor", NULL };
	size_t listed = 0, thinned = 0, whole = 0, cut = 0;
	AUTO(list_page_clear) struct list_page page = { 0 };
	AUTO(list_page_clear) struct list_page same = { 0 };
	int in_part = list_parse(input.data, input.size, keys, on_item, &thinned, &same, err);

	if (list_parse(input.data, input.size, NULL, on_item, &listed, &page, err) == 0) {
		PROMISE(in_part == 0 && thinned == listed);
		return 0;
	}

	int rc = feed(input, input.size, &whole, err);

	PROMISE(feed(input, 37, &cut, err) == rc && cut == whole);
	return rc;
}
