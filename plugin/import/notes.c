#include "plugin/import/notes.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define SUMMARY_KINDS_MAX 40

static const struct {
	const char *label, *opening;
	enum source_outcome outcome;
} kinds[] = {
	[NOTE_ADVICE] = { "advice: ", "", OUTCOME_CARRIED },
	[NOTE_CHANGED] = { "changed: ", "", OUTCOME_CHANGED },
	[NOTE_LEFT] = { "left: ", "", OUTCOME_PARTLY },
	[NOTE_REFUSED] = { "left: ", "not imported, since ", OUTCOME_LEFT },
};

void source_worsen(struct source *source, enum source_outcome outcome)
{
	for (; source && source->outcome < outcome; source = source->outer)
		source->outcome = outcome;
}

static void PRINTF_LIKE(5, 0) add_note(struct import *import, struct source *source, int line,
				       enum note_kind kind, const char *format, va_list args)
{
	AUTO_FREE char *words = xvasprintf(format, args);
	AUTO_FREE char *note = xstrdup(kinds[kind].label);

	if (source)
		text_append(&note, "", "%s:%d: ", source->file, line ?: source->line);
	if (source && source->title)
		text_append(&note, "", "%s: ", source->title);
	text_append(&note, "", "%s%.2000s", kinds[kind].opening, words);
	string_set_add(&import->notes, text_sanitize(note));
	source_worsen(source, kinds[kind].outcome);
}

#define ADD_NOTE(import, source, line, kind)                                                                 \
	do {                                                                                                 \
		va_list args;                                                                                \
		va_start(args, format);                                                                      \
		add_note((import), (source), (line), (kind), format, args);                                  \
		va_end(args);                                                                                \
	} while (0)

void source_note_at(struct source *source, int line, enum note_kind kind, const char *format, ...)
{
	ADD_NOTE(source->import, source, line, kind);
}

void source_left(struct source *source, const char *format, ...)
{
	ADD_NOTE(source->import, source, 0, NOTE_LEFT);
}

void source_changed(struct source *source, const char *format, ...)
{
	ADD_NOTE(source->import, source, 0, NOTE_CHANGED);
}

void source_advise(struct source *source, const char *format, ...)
{
	ADD_NOTE(source->import, source, 0, NOTE_ADVICE);
}

void source_refuse(struct source *source, const char *format, ...)
{
	ADD_NOTE(source->import, source, 0, NOTE_REFUSED);
}

void import_advise(struct import *import, const char *format, ...)
{
	ADD_NOTE(import, NULL, 0, NOTE_ADVICE);
}

size_t import_count_outcome(const struct import *import, enum source_outcome outcome)
{
	size_t count = 0;

	for (size_t i = 0; i < import->source_count; i++)
		count += import->sources[i]->outcome == outcome;
	return count;
}

/* "carried over: 2 SriovNetwork, 1 Pod" */
static void add_summary(const struct import *import, enum source_outcome outcome, const char *label,
			json_t *lines)
{
	json_auto_t *counts = json_object();
	AUTO_FREE char *list = NULL;
	const char *kind;
	json_t *count;
	size_t shown = 0;

	for (size_t i = 0; i < import->source_count; i++) {
		kind = *import->sources[i]->kind ? import->sources[i]->kind : "bare config";
		if (import->sources[i]->outcome == outcome)
			json_object_set_new(
				counts, kind,
				json_integer(json_integer_value(json_object_get(counts, kind)) + 1));
	}
	json_object_foreach(counts, kind, count) {
		if (++shown <= SUMMARY_KINDS_MAX)
			text_append(&list, ", ", "%lld %.63s", json_integer_value(count), kind);
	}
	if (list)
		json_array_append_new(lines, json_sprintf("summary: %s: %s%s", label, text_sanitize(list),
							  shown > SUMMARY_KINDS_MAX ? ", ..." : ""));
}

json_t *import_report(const struct import *import)
{
	static const char *const labels[OUTCOME_COUNT] = {
		[OUTCOME_UNREAD] = "skipped as unrelated",
		[OUTCOME_CARRIED] = "carried over",
		[OUTCOME_CHANGED] = "carried over with changes",
		[OUTCOME_PARTLY] = "left in part",
		[OUTCOME_LEFT] = "left",
	};
	json_t *lines = json_array();

	/* The worst come last, where a terminal still shows them. */
	for (enum note_kind kind = NOTE_ADVICE; kind <= NOTE_LEFT; kind++) {
		STRING_SET_FOREACH(note, &import->notes) {
			if (text_starts_with(note->text, kinds[kind].label))
				json_array_append_new(lines, json_string(note->text));
		}
	}
	for (enum source_outcome outcome = OUTCOME_UNREAD; outcome < OUTCOME_COUNT; outcome++)
		add_summary(import, outcome, labels[outcome], lines);
	return lines;
}
