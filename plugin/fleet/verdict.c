#include "plugin/fleet/verdict.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

static const struct {
	const char *name;
	enum verdict_status status;
} verdicts[] = {
#define VERDICT_ENTRY(constant, name, status) { name, STATUS_##status },
	VERDICTS(VERDICT_ENTRY)
};

const char *verdict_name(enum why_verdict verdict)
{
	return verdicts[verdict].name;
}

enum verdict_status verdict_status(enum why_verdict verdict)
{
	return verdicts[verdict].status;
}

void answer_clear(struct answer *answer)
{
	free(answer->summary);
	json_decref(answer->evidence);
	json_decref(answer->remedies);
}

/* Selectors and the runtime's messages span lines, so a run of white space becomes one space. */
PRINTF_LIKE(1, 0) static char *one_line(const char *format, va_list args)
{
	char *line = xvasprintf(format, args), *end = line;

	for (const char *at = line; *at; at++) {
		if (*at != ' ' && *at != '\n' && *at != '\t')
			*end++ = *at;
		else if (end > line && end[-1] != ' ')
			*end++ = ' ';
	}
	*end = '\0';
	return text_trim(terminal_clean(line));
}

bool answer_give(struct answer *answer, enum why_verdict verdict, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	free(answer->summary);
	answer->summary = one_line(format, args);
	answer->verdict = verdict;
	va_end(args);
	return true;
}

PRINTF_LIKE(2, 0) static void add_line(json_t **lines, const char *format, va_list args)
{
	AUTO_FREE char *line = one_line(format, args);

	*lines = *lines ?: json_array();
	if (!json_array_has_text(*lines, line))
		json_array_append_new(*lines, json_string(line));
}

void answer_show(struct answer *answer, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_line(&answer->evidence, format, args);
	va_end(args);
}

void answer_advise(struct answer *answer, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	add_line(&answer->remedies, format, args);
	va_end(args);
}

void few_add(struct few *few, const char *name)
{
	if (few->count++ < FEW)
		text_append(&few->names, ", ", "%s", name);
}

const char *few_text(struct few *few)
{
	if (few->count <= FEW)
		return few->names ?: "";
	free(few->text);
	few->text = xasprintf("%s and %zu more", few->names, few->count - FEW);
	return few->text;
}

void few_clear(struct few *few)
{
	free(few->names);
	free(few->text);
}
