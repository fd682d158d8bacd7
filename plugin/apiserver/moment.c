#include "plugin/apiserver/moment.h"

#include <sys/param.h>
#include <time.h>

#include "base/json.h"
#include "base/text.h"

#define TIME_FORMAT "%Y-%m-%dT%H:%M:%SZ"

json_t *api_time_now(void)
{
	time_t now = time(NULL);
	char text[32];
	struct tm parts;

	strftime(text, sizeof(text), TIME_FORMAT, gmtime_r(&now, &parts));
	return json_string(text);
}

bool api_moment_before(struct api_moment a, struct api_moment b)
{
	return a.second != b.second ? a.second < b.second : a.revision <= b.revision;
}

static int64_t second_at(const json_t *object, const char *path)
{
	const char *text = json_text_at(object, path);
	struct tm parts = { 0 };

	return text && strptime(text, TIME_FORMAT, &parts) ? timegm(&parts) : 0;
}

struct api_moment api_moment_of_field(const json_t *object, const char *field)
{
	const json_t *managers = json_at(object, "metadata.managedFields");
	int64_t second = second_at(object, "metadata.creationTimestamp");
	long long revision = 0;

	for (size_t i = 0; i < json_array_size(managers); i++) {
		const json_t *manager = json_array_get(managers, i);

		if (json_at(json_at(manager, "fieldsV1"), field))
			second = MAX(second, second_at(manager, "time"));
	}
	text_to_int(json_text_at(object, "metadata.resourceVersion") ?: "", 10, 0, INT64_MAX, &revision);
	return (struct api_moment){ second, revision };
}
