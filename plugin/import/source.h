/* One object of the input, and which of its keys have been read.
 *
 * A reader gets at keys with take_*(), which marks them. At the end, every key that has no mark is named as
 * left, so none can be dropped in silence. A source with no mark at all is unrelated, and only counted; so
 * look with json_at() first where that may be so. apiVersion, kind, metadata and status need no mark. */
#pragma once

#include "plugin/import/importer.h"

/* What has become of a source, from the best to the worst. */
enum source_outcome {
	OUTCOME_UNREAD,
	OUTCOME_CARRIED,
	OUTCOME_CHANGED,
	OUTCOME_PARTLY,
	OUTCOME_LEFT,
	OUTCOME_COUNT
};

struct source {
	struct import *import;
	json_t *value; /* may share parts with other sources, so never change it */
	/* Each is "" if the object has none, and for a source within another they are the outer one's. */
	const char *api_group, *kind, *name;
	const char *namespace; /* never empty: --namespace, or else "default", stands in */
	bool names_namespace;

	/* For source.c, inputs.c and notes.c. */
	const char *file;
	int line;
	char *title;     /* kind, name, and the key that holds it */
	json_t *places;  /* see yaml_parse(); or NULL */
	bool folds_case; /* Go's JSON reader ignores the case of keys, and the API server does not */
	struct taken_key *taken;
	enum source_outcome outcome;
	struct source *outer, *inner, *next_inner;
};

/* Visits the objects of a kind, in the order of the input. One with no apiVersion is of any group. A bare
 * config, which has no kind, has "" for both. */
#define SOURCE_FOREACH(each, import, api_group, kind)                                                        \
	for (size_t at_ = 0; at_ < (import)->source_count; at_++)                                            \
		for (struct source * (each) = (import)->sources[at_];                                        \
		     (each) && source_is((each), (api_group), (kind)); (each) = NULL)
bool source_is(const struct source *source, const char *api_group, const char *kind);

/* Each of these gives a member of an object within the source, borrowed. The object may be NULL. A member
 * that is missing or null gives NULL or the fallback. So does one of another type, and that gets no mark. */
const char *take_text(struct source *source, const json_t *object, const char *key); /* NULL if empty */
json_int_t take_int(struct source *source, const json_t *object, const char *key, json_int_t fallback);
int take_bool(struct source *source, const json_t *object, const char *key, int fallback);
/* The keys within these two have yet to be taken. The caller answers for a list's scalars. */
json_t *take_object(struct source *source, const json_t *object, const char *key);
json_t *take_list(struct source *source, const json_t *object, const char *key);
/* Of any type, with all that is in it. */
json_t *take_whole(struct source *source, const json_t *object, const char *key);
/* The same for keys that make no difference to a pod, with spaces between them. */
void take_ignored(struct source *source, const json_t *object, const char *keys);
/* The same for all keys of an object that a note has dealt with as a whole. */
void take_rest(struct source *source, const json_t *object);

/* The member, with no mark: to tell a missing one from one of the wrong type, for example. */
json_t *source_peek(const struct source *source, const json_t *object, const char *key);

/* Takes a member that holds JSON as text, and gives that as a source, which belongs to this one. NULL if it
 * is missing or blank, and also if it is broken: a note then says how, and source_peek() finds it. */
struct source *take_json(struct source *source, const json_t *object, const char *key);

/* The same for a config that the caller has made from this source, as an operator would. Takes over value.
 * what stands before the keys in notes, and may be NULL. */
struct source *source_derive(struct source *source, const char *what, json_t *value);

/* A deep copy of the whole object as kubectl would read it, which the caller owns. Takes all its keys. */
json_t *source_copy(struct source *source);

/* Notes. Each begins with the source's file, line, kind and name, and is said once. */

/* A loss: the pod gets less or other than before. */
void source_left(struct source *source, const char *format, ...) PRINTF_LIKE(2, 3);
/* Carried over in another form, to the same effect. */
void source_changed(struct source *source, const char *format, ...) PRINTF_LIKE(2, 3);
/* Something to know or to do. */
void source_advise(struct source *source, const char *format, ...) PRINTF_LIKE(2, 3);
/* "not imported, since ...", for the whole object. Its keys are then not named one by one. */
void source_refuse(struct source *source, const char *format, ...) PRINTF_LIKE(2, 3);
/* Advice that is about no one object. */
void import_advise(struct import *import, const char *format, ...) PRINTF_LIKE(2, 3);

/* For inputs.c and import.c. The first shares value and places. */
struct source *source_new(struct import *import, const char *file, json_t *value, const json_t *places);
void source_name_unread(struct source *source);
void source_free(struct source *source);
