/* What `nicdra check` reads from the container runtime. */
#include "base/json.h"
#include "base/text.h"
#include "plugin/cli/check.h"
#include "tests/fuzz/fuzz.h"

/* containerd's version, and then its config. CRI-O's goes through the same code. */
int fuzz_runtime(struct bytes input, struct error *err)
{
	const struct bytes first = fuzz_part(&input);
	AUTO_FREE char *banner = xstrndup(first.data, first.size);
	AUTO_FREE char *dump = xstrndup(input.data, input.size);
	json_auto_t *findings = json_array();
	int rc = check_containerd_output(findings, VERDICT_PROBLEM, "config.toml", banner, dump,
					 "/var/run/cdi", err);

	if (rc < 0)
		return rc;

	const json_t *finding = json_array_get(findings, 0);
	const char *text = json_text_at(finding, "text");

	PROMISE(json_array_size(findings) == 1 && text && fuzz_is_line(text));
	return text_equal(json_text_at(finding, "verdict"), "ok") ? 0 : error_set(err, -EINVAL, "%s", text);
}
