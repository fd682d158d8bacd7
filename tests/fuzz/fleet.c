/* What tenants and nodes write, and nicdra status and nicdra why read. */
#include "base/json.h"
#include "plugin/apiserver/node_report.h"
#include "plugin/cel/cel.h"
#include "tests/fuzz/fuzz.h"

/* A selector, and then the device. */
int fuzz_selector(struct bytes input, struct error *err)
{
	struct bytes source = fuzz_part(&input);
	AUTO_FREE char *text = xstrndup(source.data, source.size);
	AUTO(drop_cel_program) struct cel_program *program = NULL;
	json_auto_t *device = NULL;
	int rc = cel_compile(text, &program, err);

	rc = rc ?: fuzz_json(input, &device, err);
	if (rc < 0)
		return rc;

	json_decref(cel_attribute_names(program));
	for (size_t i = 0; cel_term(program, i); i++)
		PROMISE(fuzz_is_line(cel_text(cel_term(program, i))));
	if (cel_match(program, "nic.dra", device, err) >= CEL_FAILS)
		PROMISE(fuzz_is_line(err->text));
	return 0;
}

int fuzz_node_report(struct bytes input, struct error *err)
{
	AUTO_FREE char *text = xstrndup(input.data, input.size);
	AUTO(node_report_clear) struct node_report report = { 0 };
	int rc = node_report_read(text, &report, err);

	for (size_t i = 0; i < report.device_count; i++)
		PROMISE(report.devices[i].name);
	return rc;
}
