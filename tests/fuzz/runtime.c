/* What `nicdra check` reads from the container runtime. */
#include "plugin/cli/check.h"
#include "tests/fuzz/fuzz.h"

/* containerd's version, and then its config. CRI-O's goes through the same code. */
int fuzz_runtime(struct bytes input, struct error *err)
{
	const struct bytes first = fuzz_part(&input);
	AUTO_FREE char *banner = xstrndup(first.data, first.size);
	AUTO_FREE char *dump = xstrndup(input.data, input.size);
	AUTO(findings_clear) struct findings findings = { 0 };
	int rc = check_containerd_output(&findings, VERDICT_PROBLEM, "config.toml", banner, dump,
					 "/var/run/cdi", err);

	if (rc < 0)
		return rc;

	PROMISE(findings.count == 1 && fuzz_is_line(findings.items[0].text));
	return findings.items[0].verdict == VERDICT_OK
		       ? 0
		       : error_set(err, -EINVAL, "%s", findings.items[0].text);
}
