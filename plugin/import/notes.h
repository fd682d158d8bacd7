/* The report of an import: its notes, and a summary. Readers write notes through source.h. */
#pragma once

#include "plugin/import/source.h"

enum note_kind { NOTE_ADVICE, NOTE_CHANGED, NOTE_LEFT, NOTE_REFUSED };

/* A line of 0 is the source's own. */
void source_note_at(struct source *source, int line, enum note_kind kind, const char *format, ...)
	PRINTF_LIKE(4, 5);

/* Also for the sources that it is within. */
void source_worsen(struct source *source, enum source_outcome outcome);

size_t import_count_outcome(const struct import *import, enum source_outcome outcome);

/* An array of lines, which the caller owns. */
json_t *import_report(const struct import *import);
