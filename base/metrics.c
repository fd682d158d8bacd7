#include "base/metrics.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/thread.h"

static const double bounds[] = { 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 45 };

struct series {
	const struct metric *metric;
	char *labels;
	double count, sum, buckets[ARRAY_SIZE(bounds)];
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct series *kept;
static size_t kept_count;

/* name="value",... */
static char *format_labels(const struct metric *metric, const char *const *values)
{
	char *text = NULL;

	for (size_t i = 0; metric->labels[i]; i++) {
		AUTO_FREE char *clean = text_sanitize(xstrdup(values[i] ?: ""));
		AUTO_FREE char *escaped = xcalloc(strlen(clean) + 1, 2);

		for (char *from = clean, *to = escaped; *from; from++) {
			if (*from == '"' || *from == '\\')
				*to++ = '\\';
			*to++ = *from;
		}
		text_append(&text, ",", "%s=\"%s\"", metric->labels[i], escaped);
	}
	return text ?: xstrdup("");
}

static struct series *find(const struct metric *metric, const char *const *values)
{
	AUTO_FREE char *labels = format_labels(metric, values);

	for (size_t i = 0; i < kept_count; i++) {
		if (kept[i].metric == metric && text_equal(kept[i].labels, labels))
			return &kept[i];
	}

	struct series *series = APPEND(kept, kept_count);
	*series = (struct series){ .metric = metric, .labels = TAKE(labels) };
	return series;
}

void metrics_add(const struct metric *counter, const char *const *values, unsigned amount)
{
	WITH_MUTEX(&mutex);
	find(counter, values)->count += amount;
}

void metrics_observe(const struct metric *histogram, const char *const *values, double seconds)
{
	WITH_MUTEX(&mutex);
	struct series *series = find(histogram, values);

	series->count++;
	series->sum += seconds;
	for (size_t i = 0; i < ARRAY_SIZE(bounds); i++)
		series->buckets[i] += seconds <= bounds[i];
}

void metrics_print_heading(FILE *out, const struct metric *metric)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name, metric->type);
}

static void print_line(FILE *out, const char *name, const char *suffix, const char *labels, double value)
{
	fprintf(out, "%s%s%s%s%s %.17g\n", name, suffix, *labels ? "{" : "", labels, *labels ? "}" : "",
		value);
}

void metrics_print_sample(FILE *out, const struct metric *metric, const char *const *values, double value)
{
	AUTO_FREE char *labels = format_labels(metric, values);

	print_line(out, metric->name, "", labels, value);
}

static void print_series(FILE *out, const struct series *series)
{
	const char *name = series->metric->name, *comma = *series->labels ? "," : "";

	if (!text_equal(series->metric->type, "histogram")) {
		print_line(out, name, "", series->labels, series->count);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(bounds); i++)
		fprintf(out, "%s_bucket{%s%sle=\"%g\"} %.0f\n", name, series->labels, comma, bounds[i],
			series->buckets[i]);
	fprintf(out, "%s_bucket{%s%sle=\"+Inf\"} %.0f\n", name, series->labels, comma, series->count);
	print_line(out, name, "_sum", series->labels, series->sum);
	print_line(out, name, "_count", series->labels, series->count);
}

static int by_family(const void *a, const void *b)
{
	const struct series *one = a, *other = b;

	return strcmp(one->metric->name, other->metric->name) ?: strcmp(one->labels, other->labels);
}

void metrics_print_kept(FILE *out)
{
	WITH_MUTEX(&mutex);
	if (kept_count > 0)
		qsort(kept, kept_count, sizeof(*kept), by_family);
	for (size_t i = 0; i < kept_count; i++) {
		if (i == 0 || kept[i].metric != kept[i - 1].metric)
			metrics_print_heading(out, kept[i].metric);
		print_series(out, &kept[i]);
	}
}
