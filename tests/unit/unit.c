#include "tests/unit/unit.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

int tree_setup(void **state)
{
	*state = xasprintf("%s/nicdra-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	return mkdtemp(*state) ? 0 : -1;
}

int tree_teardown(void **state)
{
	AUTO_FREE char *root = *state;
	struct error err;

	return dir_remove(root, &err);
}

static char *with_parents(const char *root, const char *path)
{
	char *full = xasprintf("%s/%s", root, path);
	AUTO_FREE char *copy = xstrdup(full);
	struct error err;

	assert_ok(dir_make(dirname(copy), 0755, FILE_VOLATILE, &err), err);
	return full;
}

void tree_write(const char *root, const char *path, const char *content)
{
	AUTO_FREE char *full = with_parents(root, path);
	struct error err;

	assert_ok(file_replace(full, content, strlen(content), 0644, FILE_VOLATILE, &err), err);
}

void tree_link(const char *root, const char *path, const char *target)
{
	AUTO_FREE char *full = with_parents(root, path);

	assert_int_equal(symlink(target, full), 0);
}

void tree_mkdir(const char *root, const char *path)
{
	AUTO_FREE char *full = xasprintf("%s/%s", root, path);
	struct error err;

	assert_ok(dir_make(full, 0755, FILE_VOLATILE, &err), err);
}

void assert_contains(const char *text, const char *part)
{
	if (!text || !strstr(text, part))
		fail_msg("\"%s\" does not contain \"%s\"", text ?: "(null)", part);
}

json_t *parse_json(const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);

	for (char *quote = copy; (quote = strchr(quote, '\''));)
		*quote = '"';

	json_t *value = json_loads(copy, 0, NULL);
	assert_non_null(value);
	return value;
}
