/* Kubeconfigs as people write them, and as they get them wrong. */
#include <stdlib.h>
#include <string.h>

#include "plugin/apiserver/credentials.h"
#include "plugin/apiserver/proxy.h"
#include "tests/unit/unit.h"

#define CONTEXT "current-context: x\ncontexts: [{name: x, context: {cluster: c, user: u}}]\n"
#define CLUSTER(fields) "clusters: [{name: c, cluster: {" fields "}}]\n"
#define USER(fields) "users: [{name: u, user: {" fields "}}]\n"
#define SERVER "server: 'https://192.0.2.1:6443'"

static int load(const char *root, const char *text, struct credentials *credentials, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/config", root);

	tree_write(root, "config", text);
	return credentials_from_kubeconfig(path, credentials, err);
}

static void every_spelling_gives_the_same(void **state)
{
	static const char *const spellings[] = {
		CONTEXT CLUSTER(SERVER) USER("token: s3cret"),
		CONTEXT CLUSTER("server: 'https://192.0.2.1:6443/'") USER("tokenFile: sub/token, token: old"),
		CONTEXT CLUSTER("server: '192.0.2.1:6443', certificate-authority: ''")
			USER("token: \"s3cret\\n\", exec: null, as-user-extra: {}"),
		"\xef\xbb\xbf# ours\r\ncurrent-context: 2024\r\ncontexts:\r\n- name: '2024'\r\n  context:\r\n"
		"    cluster: c\r\n    user: u\r\n" CLUSTER(SERVER) USER("token: s3cret"),
		"{\"current-context\": \"x\", \"contexts\": [{\"name\": \"x\", \"context\": {\"cluster\": "
		"\"c\", "
		"\"user\": \"u\"}}], \"users\": [{\"name\": \"other\", \"user\": {\"exec\": {\"command\": "
		"\"x\"}}}, "
		"{\"name\": \"u\", \"user\": {\"token\": \"s3cret\"}}], "
		"\"clusters\": [{\"name\": \"c\", \"cluster\": {\"server\": \"https://192.0.2.1:6443\"}}]}",
	};
	struct error err;

	tree_write(*state, "sub/token", "s3cret\r\n");
	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		AUTO(credentials_clear) struct credentials credentials = { 0 };

		assert_ok(load(*state, spellings[i], &credentials, &err), err);
		assert_string_equal(credentials.server, "https://192.0.2.1:6443");
		assert_string_equal(credentials.token, "s3cret");
		assert_false(credentials.insecure);
	}
}

static void in_a_list_the_first_file_wins_and_keeps_its_folder(void **state)
{
	const char *root = *state;
	AUTO_FREE char *paths =
		xasprintf("%s/absent::%s/empty:%s/a/config:%s/b/config:", root, root, root, root);
	AUTO(credentials_clear) struct credentials credentials = { 0 };
	struct error err;

	tree_write(root, "empty", "");
	tree_write(root, "a/config", CONTEXT CLUSTER(SERVER));
	tree_write(root, "b/config",
		   "current-context: y\n" CLUSTER("server: other") USER("tokenFile: token"));
	tree_write(root, "a/token", "wrong");
	tree_write(root, "b/token", "right");
	assert_ok(credentials_from_kubeconfig(paths, &credentials, &err), err);
	assert_string_equal(credentials.server, "https://192.0.2.1:6443");
	assert_string_equal(credentials.token, "right");
}

static void mistakes_are_named_and_secrets_are_not(void **state)
{
	static const struct {
		const char *text, *message;
	} cases[] = {
		{ "- s3cret\n", "expected a mapping" },
		{ "users: [{token: s3cret\n", "config:" },
		{ "users: s3cret\n", "users must be a list" },
		{ "users: [{token: s3cret}]\n", "users[0] has no name" },
		{ CLUSTER(SERVER), "no current-context is set" },
		{ "current-context: y\n", "contexts has no entry named \"y\"" },
		{ CONTEXT USER(""), "clusters has no entry named \"c\"" },
		{ CONTEXT CLUSTER(SERVER), "users has no entry named \"u\"" },
		{ CONTEXT CLUSTER("") USER(""), "the cluster has no server" },
		{ CONTEXT CLUSTER("server: 'file:///etc'") USER(""), "server is not a URL" },
		{ CONTEXT CLUSTER("server: 'https://me:s3cret@host'") USER(""), "server is not a URL" },
		{ CONTEXT CLUSTER(SERVER ", proxy-url: 'http://me:s3cret#@host'") USER(""),
		  "proxy-url: not" },
		{ CONTEXT CLUSTER(SERVER ", proxy-url: 'sock5://me:s3cret@host'") USER(""),
		  "proxy-url: not" },
		{ CONTEXT CLUSTER(SERVER ", tls-server-name: 'a b'") USER(""), "tls-server-name" },
		{ CONTEXT CLUSTER(SERVER ", insecure-skip-tls-verify: 'false'") USER(""), "true or false" },
		{ CONTEXT CLUSTER(SERVER ", certificate-authority: absent") USER(""),
		  "/absent: No such file" },
		{ CONTEXT CLUSTER(SERVER ", certificate-authority: config") USER(""),
		  "not a PEM certificate" },
		{ CONTEXT CLUSTER(SERVER ", certificate-authority-data: DATA+OMITTED") USER(""), "--raw" },
		{ CONTEXT CLUSTER(SERVER) USER("client-key-data: '!s3cret'"),
		  "client-key-data is not PEM in base64" },
		{ CONTEXT CLUSTER(SERVER) USER("client-key: config"), "give both" },
		{ CONTEXT CLUSTER(SERVER) USER("token: \"s3cret\\r\\nX: y\""), "one word on one line" },
		{ CONTEXT CLUSTER(SERVER) USER("tokenFile: config, token: s3cret"), "does not hold a token" },
		{ CONTEXT CLUSTER(SERVER) USER("exec: {command: s3cret}"), "\"exec\" is not supported" },
		{ CONTEXT CLUSTER(SERVER) USER("auth-provider: {name: oidc, config: {id-token: s3cret}}"),
		  "\"auth-provider\" is not supported" },
		{ CONTEXT CLUSTER(SERVER) USER("username: a, password: s3cret"),
		  "\"username\" is not supported" },
		{ CONTEXT CLUSTER(SERVER) USER("as-groups: [a]"), "\"as-groups\" is not supported" },
	};
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO(credentials_clear) struct credentials credentials = { 0 };

		assert_true(load(*state, cases[i].text, &credentials, &err) < 0);
		assert_contains(err.text, cases[i].message);
		assert_contains(err.text, *state);
		assert_null(strstr(err.text, "s3cret"));
	}
}

static void no_credentials_at_all(void **state)
{
	AUTO(credentials_clear) struct credentials credentials = { 0 };
	AUTO_FREE char *path = xasprintf("%s/absent", (const char *)*state);
	struct error err;

	assert_int_equal(credentials_from_kubeconfig(path, &credentials, &err), -ENOENT);
	assert_contains(err.text, path);
	unsetenv("KUBERNETES_SERVICE_HOST");
	assert_int_equal(credentials_in_cluster(&credentials, &err), -EINVAL);
	assert_contains(err.text, "--kubeconfig");
}

static void no_proxy_is_read_as_kubectl_reads_it(void **state)
{
	static const struct {
		const char *server, *list;
		bool direct;
	} cases[] = {
		{ "https://api.corp.test:6443", "", false },
		{ "https://api.corp.test:6443", "other, *.Corp.test", true },
		{ "https://api.corp.test:6443", "corp.test:6443", true },
		{ "https://api.corp.test:6443", "corp.test:443,rp.test,.api.corp.test,,:", false },
		{ "https://api.corp.test/path", "api.corp.test:443", true },
		{ "https://192.0.2.1", "192.0.2.0/24", true },
		{ "https://192.0.2.1", "2.1,192.0.2.10,::/0", false },
		{ "https://192.0.2.1", "*", true },
		{ "https://[2001:db8::1]:6443", "2001:db8::1", true },
		{ "https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true },
		{ "https://[2001:db8::1]:6443", "[2001:db8::1]:443", false },
		{ "https://[::1]", "", true },
	};

	(void)state;
	setenv("HTTPS_PROXY", "proxy.test:3128", true);
	unsetenv("no_proxy");
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		setenv("NO_PROXY", cases[i].list, true);
		if (!proxy_from_environment(cases[i].server) != cases[i].direct)
			fail_msg("%s with NO_PROXY=%s", cases[i].server, cases[i].list);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		tree_test(every_spelling_gives_the_same),
		tree_test(in_a_list_the_first_file_wins_and_keeps_its_folder),
		tree_test(mistakes_are_named_and_secrets_are_not),
		tree_test(no_credentials_at_all),
		cmocka_unit_test(no_proxy_is_read_as_kubectl_reads_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
