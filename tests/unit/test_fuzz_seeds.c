/* Replays tests/fuzz/seeds. A file named bad-* must be refused, and any other accepted. */
#include "tests/unit/unit.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "tests/fuzz/fuzz.h"

#define SEEDS "tests/fuzz/seeds"

static void replay(fuzz_fn *target, const char *folder, const char *name)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
	AUTO_FREE char *text = NULL;
	struct error err;
	size_t size = 0;

	assert_ok(file_read(path, 1 << 20, &text, &size, &err), err);

	/* Without the NUL, so that a read past the end is caught. */
	AUTO_FREE char *exact = memcpy(xcalloc(size, 1), text, size);
	bool refused = fuzz_run(target, (struct bytes){ exact, size }, &err) < 0;

	if (refused != text_starts_with(name, "bad-"))
		fail_msg("%s: %s", path, refused ? err.text : "accepted");
}

static void replay_folder(void **state)
{
	AUTO_FREE char *folder = xasprintf(SEEDS "/%s", (char *)*state);
	AUTO(drop_names) char **names = NULL;
	fuzz_fn *target = fuzz_find(*state);
	struct error err;

	assert_non_null(target);
	assert_ok(dir_list(folder, &names, &err), err);
	assert_non_null(names[0]);
	for (char **name = names; *name; name++)
		replay(target, folder, *name);
}

#define seeds_of(target)                                                                                     \
	{                                                                                                    \
		.name = (target), .test_func = replay_folder, .initial_state = (target)                      \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		seeds_of("parameters"),  seeds_of("node-config"), seeds_of("kubeconfig"),
		seeds_of("import"),      seeds_of("record"),      seeds_of("hook-state"),
		seeds_of("watch"),       seeds_of("sysfs"),       seeds_of("netlink"),
		seeds_of("runtime"),     seeds_of("dhcp"),        seeds_of("lldp"),
		seeds_of("lldpcli"),     seeds_of("credential"),  seeds_of("selector"),
		seeds_of("node-report"), seeds_of("path"),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
