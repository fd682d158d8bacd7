#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

fuzz_fn *fuzz_find(const char *name)
{
	static const struct {
		const char *name;
		fuzz_fn *run;
	} targets[] = {
		{ "parameters", fuzz_parameters },
		{ "node-config", fuzz_node_config },
		{ "kubeconfig", fuzz_kubeconfig },
		{ "import", fuzz_import },
		{ "record", fuzz_record },
		{ "hook-state", fuzz_hook_state },
		{ "watch", fuzz_watch },
		{ "sysfs", fuzz_sysfs },
		{ "netlink", fuzz_netlink },
		{ "runtime", fuzz_runtime },
		{ "dhcp", fuzz_dhcp },
		{ "path", fuzz_path },
		{ "lldp", fuzz_lldp },
		{ "lldpcli", fuzz_lldpcli },
		{ "credential", fuzz_credential },
		{ "selector", fuzz_selector },
		{ "node-report", fuzz_node_report },
	};

	for (size_t i = 0; i < ARRAY_SIZE(targets); i++) {
		if (text_equal(targets[i].name, name))
			return targets[i].run;
	}
	return NULL;
}

int fuzz_run(fuzz_fn *target, struct bytes input, struct error *err)
{
	*err->text = '\0';
	fuzz_kernel_says((struct bytes){ "", 0 });

	int rc = target(input, err);

	PROMISE(rc >= 0 || (*err->text && fuzz_is_line(err->text)));
	return rc;
}

void fuzz_broken(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: broken promise: %s\n", file, line, condition);
	abort();
}

bool fuzz_is_line(const char *text)
{
	json_auto_t *utf8 = json_string(text);

	for (const unsigned char *at = (const unsigned char *)text; utf8 && *at; at++) {
		if (*at < ' ' || *at == 0x7f)
			return false;
	}
	return utf8 != NULL;
}

struct bytes fuzz_part(struct bytes *rest)
{
	static const char mark[] = "\n%%\n";
	const char *end = memmem(rest->data, rest->size, mark, strlen(mark));
	const struct bytes part = { rest->data, end ? (size_t)(end - rest->data) : rest->size };
	size_t taken = part.size + (end ? strlen(mark) : 0);

	*rest = (struct bytes){ rest->data + taken, rest->size - taken };
	return part;
}

int fuzz_json(struct bytes input, json_t **ret, struct error *err)
{
	*ret = json_loadb(input.data, input.size, JSON_ALLOW_NUL, NULL);
	return *ret ? 0 : error_set(err, -EBADMSG, "not JSON");
}

static char *scratch;

static void remove_scratch(void)
{
	struct error ignored;

	dir_remove(scratch, &ignored);
}

const char *fuzz_scratch(void)
{
	if (!scratch) {
		scratch = xasprintf("%s/nicdra-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
		PROMISE(mkdtemp(scratch));
		atexit(remove_scratch);
	}
	return scratch;
}
