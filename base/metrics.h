/* Counters and histograms that any thread may add to, and Prometheus' text format. */
#pragma once

#include <stdio.h>

/* A family. Define each once, as a static const. */
struct metric {
	const char *name;
	const char *type; /* "counter", "gauge" or "histogram" */
	const char *help;
	const char *labels[9]; /* ends in NULL */
};

/* The values of a family's labels, in its order. Any text is safe in one; NULL is empty. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__ })

/* Series are kept for good, so label values must come from a small, fixed set. */
void metrics_add(const struct metric *counter, const char *const *values, unsigned amount);
void metrics_observe(const struct metric *histogram, const char *const *values, double seconds);

/* Prints all that was added or observed. */
void metrics_print_kept(FILE *out);

/* For values that are read at the time of a scrape: the heading once, then the family's samples. */
void metrics_print_heading(FILE *out, const struct metric *metric);
void metrics_print_sample(FILE *out, const struct metric *metric, const char *const *values, double value);
