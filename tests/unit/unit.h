/* What every unit test includes: cmocka, and a scratch folder to build trees in. */
#pragma once

#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka needs the four above first. */
#include <cmocka.h>

#include "base/error.h"

/* A test whose *state is the path of an empty folder. */
#define tree_test(test) cmocka_unit_test_setup_teardown(test, tree_setup, tree_teardown)
int tree_setup(void **state);
int tree_teardown(void **state);

/* Each creates the parents too. */
void tree_write(const char *root, const char *path, const char *content);
void tree_link(const char *root, const char *path, const char *target);
void tree_mkdir(const char *root, const char *path);

void assert_contains(const char *text, const char *part);

/* JSON with ' in place of ". */
json_t *parse_json(const char *text);

/* Fails with the error's text unless the call, which fills err, succeeds. */
#define assert_ok(call, err)                                                                                 \
	do {                                                                                                 \
		if ((call) < 0)                                                                              \
			fail_msg("%s: %s", #call, (err).text);                                               \
	} while (0)
