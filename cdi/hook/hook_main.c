/* nicdra-hook. When it fails the container does not start, and runc puts its stderr into the pod's events. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cdi/hook/hook.h"

#define STATE_SIZE_MAX (4 << 20)

static int run(const struct hook_arguments *arguments, struct error *err)
{
	AUTO(hook_state_clear) struct hook_state state = { 0 };
	AUTO_FREE char *input = NULL;
	size_t size = 0;
	int rc = file_read_fd(STDIN_FILENO, "standard input", STATE_SIZE_MAX, &input, &size, err);

	rc = rc ?: hook_state_parse(input, size, &state, err);
	return rc ?: hook_run(arguments, &state, err);
}

int main(int argc, char **argv)
{
	struct hook_arguments arguments;
	struct error err;

	if (argc == 2 && text_equal(argv[1], "--version"))
		return puts("nicdra-hook " NICDRA_VERSION) < 0;

	if (!hook_arguments_parse((const char *const *)argv, argc, &arguments)) {
		fputs("usage: nicdra-hook --state-dir DIR --claim UID --device REQUEST-N < OCI-STATE\n"
		      "The container runtime runs this, as the CDI specs of nicdra tell it to.\n",
		      stderr);
		return 2;
	}

	memory_init();
	umask(022);
	if (run(&arguments, &err) < 0) {
		fprintf(stderr, "nicdra-hook: %s\n", err.text);
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
