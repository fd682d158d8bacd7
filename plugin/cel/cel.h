/* Evaluates the CEL selectors of DeviceClasses and claims as the scheduler would. It knows the part of the
 * language that selectors use, and says so when it meets anything else. docs/why.md lists that part. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/quantity.h"

struct cel_program;

/* -EOPNOTSUPP, with the reason: the text is not one that this evaluator can read. */
int cel_compile(const char *text, struct cel_program **ret, struct error *err);
void cel_free(struct cel_program *program); /* Accepts NULL. */
DEFINE_DROP(cel_program, struct cel_program, cel_free)

enum cel_verdict {
	CEL_FALSE,
	CEL_TRUE,
	CEL_FAILS,   /* as for an attribute that the device lacks. The scheduler then gives up on the pod. */
	CEL_UNKNOWN, /* The answer depends on something that this evaluator does not know. */
};

/* device is an entry of a slice's devices in the form of v1 (see resource_device_fields()); a capacity may
 * also be a bare quantity. For the last two verdicts, why gets the cause. */
enum cel_verdict cel_match(const struct cel_program *program, const char *driver, const json_t *device,
			   struct error *why);

/* The operands of the outermost &&, or the whole expression if there is none, each as a program of its own.
 * Borrowed; NULL past the last. They show which part of a selector turns the devices away. */
const struct cel_program *cel_term(const struct cel_program *program, size_t index);
const char *cel_text(const struct cel_program *program);

/* The attributes that the program names literally, in a new array of strings: "domain/name" where it names
 * the domain literally too. */
json_t *cel_attribute_names(const struct cel_program *program);
