#include <ctype.h>
#include <float.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "plugin/config/yaml.h"

static bool emit_value(yaml_emitter_t *emitter, const json_t *value);

/* Errs on the side of quotes, since kubectl reads YAML 1.1, where "no", 1_000 and 0000:03:00.1 are not text.
 */
static bool reads_back_as_text(const char *text)
{
	if (strcasecmp(text, "null") == 0 || yaml_kubectl_truth(text) >= 0)
		return false;
	return isalpha((unsigned char)*text) || *text == '/';
}

static bool emit_scalar(yaml_emitter_t *emitter, const char *text, bool plain)
{
	yaml_scalar_style_t style = plain ? YAML_PLAIN_SCALAR_STYLE : YAML_DOUBLE_QUOTED_SCALAR_STYLE;
	yaml_event_t event;

	return yaml_scalar_event_initialize(&event, NULL, NULL, (const yaml_char_t *)text, -1, 1, 1, style) &&
	       yaml_emitter_emit(emitter, &event);
}

static bool emit_text(yaml_emitter_t *emitter, const char *text)
{
	return emit_scalar(emitter, text, reads_back_as_text(text) && !strchr(text, '\n'));
}

static bool emit_array(yaml_emitter_t *emitter, const json_t *array)
{
	yaml_event_t event;
	bool ok = yaml_sequence_start_event_initialize(&event, NULL, NULL, 1, YAML_BLOCK_SEQUENCE_STYLE) &&
		  yaml_emitter_emit(emitter, &event);

	for (size_t i = 0; ok && i < json_array_size(array); i++)
		ok = emit_value(emitter, json_array_get(array, i));
	return ok && yaml_sequence_end_event_initialize(&event) && yaml_emitter_emit(emitter, &event);
}

static bool emit_object(yaml_emitter_t *emitter, const json_t *object)
{
	yaml_event_t event;
	const char *key;
	json_t *member;
	bool ok = yaml_mapping_start_event_initialize(&event, NULL, NULL, 1, YAML_BLOCK_MAPPING_STYLE) &&
		  yaml_emitter_emit(emitter, &event);

	json_object_foreach((json_t *)object, key, member)
		ok = ok && emit_text(emitter, key) && emit_value(emitter, member);
	return ok && yaml_mapping_end_event_initialize(&event) && yaml_emitter_emit(emitter, &event);
}

static bool emit_value(yaml_emitter_t *emitter, const json_t *value)
{
	if (json_is_object(value))
		return emit_object(emitter, value);
	if (json_is_array(value))
		return emit_array(emitter, value);
	if (json_is_string(value))
		return emit_text(emitter, json_string_value(value));

	/* With all of its 17 digits, a request for 0.1 CPUs would be rounded up to 101m. */
	AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(DBL_DIG));
	return emit_scalar(emitter, text ?: "null", true);
}

int yaml_print(FILE *out, const json_t *value, struct error *err)
{
	AUTO(yaml_emitter_delete) yaml_emitter_t emitter = { 0 };
	yaml_event_t event;

	if (!yaml_emitter_initialize(&emitter))
		abort();
	yaml_emitter_set_output_file(&emitter, out);
	yaml_emitter_set_unicode(&emitter, 1);
	yaml_emitter_set_width(&emitter, -1);

	bool ok = yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING) &&
		  yaml_emitter_emit(&emitter, &event) &&
		  yaml_document_start_event_initialize(&event, NULL, NULL, NULL, 1) &&
		  yaml_emitter_emit(&emitter, &event) && emit_value(&emitter, value) &&
		  yaml_document_end_event_initialize(&event, 1) && yaml_emitter_emit(&emitter, &event) &&
		  yaml_emitter_flush(&emitter);

	return ok ? 0
		  : error_set(err, -EIO, "print YAML: %s", emitter.problem ?: "the text is not valid UTF-8");
}
