#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/address.h"
#include "base/json.h"
#include "base/lock.h"
#include "base/metrics.h"
#include "base/text.h"

static void errors_gather_context_and_stay_one_line(void **state)
{
	struct error err;

	(void)state;
	assert_int_equal(error_sys(&err, -ENOSPC, "write %s", "a\nb"), -ENOSPC);
	assert_int_equal(error_wrap(&err, -EIO, "claim %d", 7), -EIO);
	assert_string_equal(err.text, "claim 7: write a?b: No space left on device");
}

static void an_overlong_error_keeps_both_ends(void **state)
{
	struct error err;

	(void)state;
	error_format(&err, 0, "%2000s", "the cause");
	error_prefix(&err, "the context");
	assert_true(text_starts_with(err.text, "the context: "));
	assert_true(text_ends_with(err.text, "the cause"));
}

static void sanitizing_keeps_only_printable_utf8(void **state)
{
	static const char *const cases[][2] = {
		{ "gr\xc3\xbc\xc3\x9f \xf0\x9f\x98\x80", "gr\xc3\xbc\xc3\x9f \xf0\x9f\x98\x80" },
		{ "a\r\n\x1b[0m", "a???[0m" },
		{ "\xc0\xaf", "??" },      /* overlong */
		{ "\xed\xa0\x80", "???" }, /* surrogate */
		{ "\xe2\x80\xa8", "???" }, /* line separator */
		{ "cut \xe2\x82", "cut ??" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *text = xstrdup(cases[i][0]);

		assert_string_equal(text_sanitize(text), cases[i][1]);
	}
}

static void names_cannot_leave_a_folder(void **state)
{
	static const char *const bad[] = { "",   ".",  "..", "a/b", "a..b", ".a",
					   "a.", "-a", "a-", "A",   "a b",  "a\n" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		assert_false(text_is_dns_subdomain(bad[i]));
		assert_false(text_is_dns_label(bad[i]));
	}
	assert_true(text_is_dns_subdomain("a-1.b"));
	assert_false(text_is_dns_label("a-1.b"));
	assert_true(text_is_ifname("enP1s0.100"));
	assert_false(text_is_ifname("all"));
	assert_false(text_is_ifname("net%d"));
	assert_false(text_is_ifname("0123456789abcdef"));
}

static void the_hash_is_fnv1a(void **state)
{
	(void)state;
	assert_true(text_hash("a") == 0xaf63dc4c8601ec8c);
}

static void addresses_parse_and_count(void **state)
{
	struct ip ip, other;

	(void)state;
	assert_int_equal(ip_parse("192.0.2.255/23", &ip), 0);
	other = ip_add(&ip, 2);
	assert_string_equal(ip_cidr(&other).text, "192.0.3.1/23");
	assert_true(ip_contains(&ip, &other));
	other = ip_add(&ip, 257);
	assert_false(ip_contains(&ip, &other));

	assert_int_equal(ip_parse("2001:DB8:0::1/64", &ip), 0);
	other = ip_last(&ip);
	assert_string_equal(ip_text(&other).text, "2001:db8::ffff:ffff:ffff:ffff");
	assert_int_equal(ip_parse("192.0.2.1/33", &ip), -EINVAL);
	assert_int_equal(ip_parse("192.0.2.1/+8", &ip), -EINVAL);
	assert_int_equal(ip_parse("192.0.2", &ip), -EINVAL);
}

static void a_failed_replace_keeps_the_old_content(void **state)
{
	AUTO_FREE char *path = xasprintf("%s/file", (char *)*state);
	AUTO_FREE char *content = NULL;
	struct error err;

	assert_ok(file_replace(path, "old", 3, 0600, FILE_DURABLE, &err), err);
	tree_mkdir(*state, "file.tmp");
	assert_int_equal(file_replace(path, "new", 3, 0600, FILE_DURABLE, &err), -EISDIR);
	assert_ok(file_read(path, 3, &content, NULL, &err), err);
	assert_string_equal(content, "old");
	assert_int_equal(file_read(path, 2, &content, NULL, &err), -EFBIG);
}

static void a_fleeting_file_is_made_and_replaced_like_any_other(void **state)
{
	AUTO_FREE char *path = xasprintf("%s/file", (char *)*state);
	AUTO_FREE char *content = NULL;
	AUTO_FREE char *earlier = NULL;
	AUTO(drop_names) char **names = NULL;
	struct error err;

	assert_ok(file_replace(path, "older", 5, 0600, FILE_FLEETING, &err), err);

	AUTO_FD int reader = open(path, O_RDONLY | O_CLOEXEC);

	assert_ok(file_replace(path, "old", 3, 0600, FILE_FLEETING, &err), err);
	assert_ok(file_replace(path, "new", 3, 0600, FILE_FLEETING, &err), err);
	assert_ok(file_read(path, 5, &content, NULL, &err), err);
	assert_string_equal(content, "new");
	assert_ok(file_read_fd(reader, path, 5, &earlier, NULL, &err), err);
	assert_string_equal(earlier, "older");
	assert_ok(dir_list(*state, &names, &err), err);
	assert_string_equal(names[0], "file");
	assert_null(names[1]);
}

static void removing_a_folder_does_not_follow_links(void **state)
{
	AUTO_FREE char *doomed = xasprintf("%s/doomed", (char *)*state);
	AUTO_FREE char *kept = xasprintf("%s/kept/file", (char *)*state);
	struct error err;

	tree_write(*state, "kept/file", "");
	tree_link(*state, "doomed/deep/link", "../../kept");
	assert_ok(dir_remove(doomed, &err), err);
	assert_false(file_exists(doomed));
	assert_true(file_exists(kept));
}

static void locks_exclude_by_name(void **state)
{
	AUTO_FREE char *file = xasprintf("%s/lock", (char *)*state);
	struct error err;
	AUTO_FD int first = lock_take_shared(file, "a", 0, &err);
	AUTO_FD int second = lock_take_shared(file, "a", 0, &err);
	AUTO_FD int other = lock_take(file, "b", 0, &err);

	assert_true(first >= 0 && second >= 0 && other >= 0);
	drop_fd(&first);
	assert_int_equal(lock_take(file, "a", 0, &err), -ETIMEDOUT);
	drop_fd(&second);
	first = lock_take(file, "a", 0, &err);
	assert_true(first >= 0);
}

static void label_values_cannot_become_syntax(void **state)
{
	static const struct metric time = { "t_seconds", "histogram", "Time.", { "who" } };
	AUTO_FREE char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	(void)state;
	metrics_observe(&time, LABELS("a\"} 1\nb\\"), 0.5);
	metrics_print_kept(out);
	fclose(out);
	assert_contains(text, "t_seconds_bucket{who=\"a\\\"} 1?b\\\\\",le=\"0.25\"} 0\n");
	assert_contains(text, "t_seconds_bucket{who=\"a\\\"} 1?b\\\\\",le=\"1\"} 1\n");
	assert_contains(text, "t_seconds_sum{who=\"a\\\"} 1?b\\\\\"} 0.5\n");
}

static void a_backoff_doubles_to_its_limit_with_jitter(void **state)
{
	static const msec_t steps[] = { 4, 8, 16, 20, 20 };
	msec_t before = 0;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		msec_t least = NEVER, most = 0;

		/* The chance that so many draws miss an end is below 1e-80. */
		for (int draw = 0; draw < 2000; draw++) {
			msec_t backoff = before, wait = clock_backoff(&backoff, 4, 20);

			assert_int_equal(backoff, steps[i]);
			least = MIN(least, wait);
			most = MAX(most, wait);
		}
		assert_int_equal(least, steps[i] / 2);
		assert_int_equal(most, steps[i]);
		before = steps[i];
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(errors_gather_context_and_stay_one_line),
		cmocka_unit_test(an_overlong_error_keeps_both_ends),
		cmocka_unit_test(sanitizing_keeps_only_printable_utf8),
		cmocka_unit_test(names_cannot_leave_a_folder),
		cmocka_unit_test(the_hash_is_fnv1a),
		cmocka_unit_test(addresses_parse_and_count),
		tree_test(a_failed_replace_keeps_the_old_content),
		tree_test(a_fleeting_file_is_made_and_replaced_like_any_other),
		tree_test(removing_a_folder_does_not_follow_links),
		tree_test(locks_exclude_by_name),
		cmocka_unit_test(label_values_cannot_become_syntax),
		cmocka_unit_test(a_backoff_doubles_to_its_limit_with_jitter),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
