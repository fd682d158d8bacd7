/* Where kubectl, which reads YAML 1.1, takes a plain scalar for something else than YAML 1.2 does. */
#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/yaml.h"

int yaml_kubectl_truth(const char *text)
{
	static const char *const words[][2] = {
		{ "n", "y" },        { "N", "Y" },        { "no", "yes" },     { "No", "Yes" },
		{ "NO", "YES" },     { "off", "on" },     { "Off", "On" },     { "OFF", "ON" },
		{ "false", "true" }, { "False", "True" }, { "FALSE", "TRUE" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
		if (text_equal(text, words[i][0]) || text_equal(text, words[i][1]))
			return text_equal(text, words[i][1]);
	}
	return -1;
}

/* NULL if the text is no integer in C's notation, which may have underscores in it. */
static json_t *integer(const char *text)
{
	AUTO_FREE char *digits = xstrdup(text);
	size_t length = 0;
	long long value;

	if (!isdigit((unsigned char)text[*text == '-' || *text == '+']))
		return NULL;
	for (; *text; text++) {
		if (*text != '_')
			digits[length++] = *text;
	}
	digits[length] = '\0';
	return text_to_int(digits, 0, LLONG_MIN, LLONG_MAX, &value) < 0 ? NULL : json_integer(value);
}

json_t *yaml_as_kubectl(const json_t *value, const json_t *source)
{
	const char *plain = yaml_source_text(source), *key;
	json_t *copy, *child;
	size_t i;

	if (plain && yaml_kubectl_truth(plain) >= 0)
		return json_boolean(yaml_kubectl_truth(plain));
	if (plain)
		return integer(plain) ?: json_deep_copy(value);

	copy = json_copy((json_t *)value);
	json_array_foreach(value, i, child)
		json_array_set_new(copy, i, yaml_as_kubectl(child, yaml_source_item(source, i)));
	json_object_foreach((json_t *)value, key, child)
		json_object_set_new(copy, key, yaml_as_kubectl(child, yaml_source_member(source, key)));
	return copy;
}
