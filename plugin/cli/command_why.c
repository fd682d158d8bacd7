/* `nicdra why`: why a pod has not got, or has lost, its NICs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cli/commands.h"
#include "plugin/cli/connect.h"
#include "plugin/cli/output.h"
#include "plugin/fleet/terminal.h"
#include "plugin/fleet/why.h"

static json_t *lines_of(const struct string_set *set)
{
	json_t *lines = json_array();

	STRING_SET_FOREACH(member, set) {
		AUTO_FREE char *line = terminal_clean(xstrdup(member->text));

		json_array_append_new(lines, json_string(line));
	}
	return lines;
}

static json_t *document_of(const struct inquiry *inquiry)
{
	const struct answer *answer = &inquiry->answer;
	AUTO_FREE char *node = inquiry->node ? terminal_clean(xstrdup(inquiry->node)) : NULL;

	return json_pack("{ss ss ss? ss ss so so so so}", "namespace", inquiry->namespace, "pod",
			 inquiry->name, "node", node, "verdict", verdict_name(answer->verdict), "summary",
			 answer->summary, "evidence", json_incref(answer->evidence) ?: json_array(),
			 "remedies", json_incref(answer->remedies) ?: json_array(), "unread",
			 lines_of(&inquiry->unread), "lackedRights",
			 lines_of(&inquiry->fleet->lacked_rights));
}

static void print_section(const char *heading, const json_t *lines)
{
	if (json_array_size(lines)) {
		putchar('\n');
		terminal_line(TONE_STRONG, "%s", heading);
	}
	FOR_EACH_JSON(line, lines)
		terminal_line(TONE_PLAIN, "  %s", json_string_value(line));
}

static void print_text(const json_t *document, enum verdict_status status)
{
	enum tone tone = status == STATUS_WELL   ? TONE_GOOD
			 : status == STATUS_NICS ? TONE_ERROR
						 : TONE_WARNING;

	terminal_print(tone, "%s:", text_at(document, "verdict"));
	terminal_line(TONE_PLAIN, " %s", text_at(document, "summary"));
	print_section("Evidence:", json_at(document, "evidence"));
	print_section("What to do:", json_at(document, "remedies"));
	print_section("Not read:", json_at(document, "unread"));
}

int command_why(const struct options *options)
{
	AUTO(fleet_clear) struct fleet fleet = { 0 };
	AUTO_FREE char *namespace = NULL;
	AUTO(inquiry_clear) struct inquiry inquiry = { 0 };
	struct error err;

	if (options->argument_count != 1)
		return command_fail(error_set(&err, EXIT_USAGE, "why takes the name of one pod"), &err);

	const char *name = options->arguments[0];
	name += text_starts_with(name, "pod/") ? strlen("pod/") : 0; /* as `kubectl get -o name` prints it */
	if (!text_is_dns_subdomain(name))
		return command_fail(error_set(&err, EXIT_USAGE,
					      "\"%s\" is not the name of a pod; give its namespace with -n",
					      name),
				    &err);

	int status = connect_fleet(options, &fleet, &namespace);
	if (status)
		return status;
	if (inquiry_open(&fleet, namespace, name, &inquiry, &err) < 0)
		return command_fail(EXIT_FAILURE, &err);
	why_answer(&inquiry);

	json_auto_t *document = document_of(&inquiry);
	enum verdict_status outcome = verdict_status(inquiry.answer.verdict);

	if (text_equal(options->output, "table"))
		print_text(document, outcome);
	else
		status = output_document(options->output, document);
	return status ?: (int)outcome;
}
