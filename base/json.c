#include "base/json.h"

#include <string.h>

#include "base/text.h"

json_t *json_at(const json_t *root, const char *path)
{
	for (;;) {
		size_t length = strcspn(path, ".");
		json_t *child = json_object_getn(root, path, length);

		if (!child || !path[length])
			return json_is_null(child) ? NULL : child;
		root = child;
		path += length + 1;
	}
}

const char *json_text_at(const json_t *root, const char *path)
{
	return json_string_value(json_at(root, path));
}

const char *json_text_in(const json_t *root, const char *path, const char *key)
{
	return json_string_value(json_object_get(json_at(root, path), key));
}

bool json_same_text(const json_t *a, const json_t *b, const char *path)
{
	return text_equal(json_text_at(a, path), json_text_at(b, path));
}

json_int_t json_int_at(const json_t *root, const char *path, json_int_t fallback)
{
	const json_t *value = json_at(root, path);

	return json_is_integer(value) ? json_integer_value(value) : fallback;
}

bool json_true_at(const json_t *root, const char *path)
{
	const json_t *value = json_at(root, path);

	return json_is_true(value);
}

static json_t *ensure(json_t *parent, const char *key, json_t *(*make)(void))
{
	if (!json_object_get(parent, key))
		json_object_set_new(parent, key, make());
	return json_object_get(parent, key);
}

json_t *json_ensure_object(json_t *parent, const char *key)
{
	return ensure(parent, key, json_object);
}

json_t *json_ensure_array(json_t *parent, const char *key)
{
	return ensure(parent, key, json_array);
}

json_t *json_text(const char *text)
{
	json_t *value = json_string(text);

	if (value || !text)
		return value;

	AUTO_FREE char *clean = text_sanitize(xstrdup(text));
	return json_string(clean);
}

void json_set_text(json_t *object, const char *key, const char *text)
{
	if (text)
		json_object_set_new(object, key, json_text(text));
}

bool json_array_has_text(const json_t *array, const char *text)
{
	for (size_t i = 0; text && i < json_array_size(array); i++) {
		if (text_equal(json_string_value(json_array_get(array, i)), text))
			return true;
	}
	return false;
}

bool json_array_has(const json_t *array, const json_t *value)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		if (json_equal(json_array_get(array, i), value))
			return true;
	}
	return false;
}

size_t json_array_position(const json_t *array, const char *path, const char *text)
{
	size_t i = 0;

	while (i < json_array_size(array) && !text_equal(json_text_at(json_array_get(array, i), path), text))
		i++;
	return i;
}

json_t *json_array_find(const json_t *array, const char *path, const char *text)
{
	return json_array_get(array, json_array_position(array, path, text));
}

json_t *json_as_array(json_t *value)
{
	return json_is_array(value) ? json_incref(value) : json_pack("[O*]", value);
}

char *json_canonical(const json_t *value)
{
	return json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
}

int json_read_file(const char *path, size_t limit, size_t flags, json_t **ret, struct error *err)
{
	AUTO_FREE char *data = NULL;
	json_error_t problem;
	size_t size;
	int rc = file_read(path, limit, &data, &size, err);

	if (rc < 0)
		return rc;

	json_t *value = json_loadb(data, size, flags, &problem);
	if (!value)
		return error_set(err, -EBADMSG, "%s:%d: %s", path, problem.line, problem.text);
	*ret = value;
	return 0;
}

int json_write_file(const char *path, const json_t *value, mode_t mode, enum file_sync sync,
		    struct error *err)
{
	AUTO_FREE char *text = json_dumps(value, JSON_INDENT(2));

	if (!text)
		return error_set(err, -EINVAL, "write %s: the content is not valid JSON", path);

	AUTO_FREE char *line = xasprintf("%s\n", text);
	return file_replace(path, line, strlen(line), mode, sync, err);
}
