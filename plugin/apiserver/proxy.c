#include "plugin/apiserver/proxy.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/text.h"

#define LOOPBACK "localhost,127.0.0.0/8,::1"

DEFINE_DROP(url, CURLU, curl_url_cleanup)
DEFINE_DROP(part, char, curl_free)

static const char *variable(const char *upper, const char *lower)
{
	const char *value = getenv(upper);

	value = value && *value ? value : getenv(lower);
	return value && *value ? value : NULL;
}

static char *without_brackets(char *host)
{
	host[strcspn(host, "]")] = '\0';
	return host + (*host == '[');
}

/* The entry is "*", a subnet, or an address or domain with an optional port. It is cut up. */
static bool entry_covers(char *entry, const char *host, const char *port)
{
	char *colon = strrchr(entry, ':');
	struct ip network, address;

	if (colon && ip_parse(entry, &network) < 0 && !strchr(colon, ']')) {
		if (!text_equal(colon + 1, port))
			return false;
		*colon = '\0';
	}
	if (text_equal(entry, "*"))
		return true;
	entry = without_brackets(entry + text_starts_with(entry, "*."));
	if (ip_parse(host, &address) == 0)
		return ip_parse(entry, &network) == 0 && ip_contains(&network, &address);
	if (!*entry || strlen(entry) > strlen(host))
		return false;

	const char *end = host + strlen(host) - strlen(entry);
	return strcasecmp(end, entry) == 0 && (*entry == '.' || end == host || end[-1] == '.');
}

const char *proxy_from_environment(const char *server)
{
	AUTO_FREE char *list = xasprintf(LOOPBACK ",%s", variable("NO_PROXY", "no_proxy") ?: "");
	AUTO(drop_url) CURLU *url = curl_url();
	AUTO(drop_part) char *host = NULL;
	AUTO(drop_part) char *port = NULL;

	if (curl_url_set(url, CURLUPART_URL, server, 0) || curl_url_get(url, CURLUPART_HOST, &host, 0) ||
	    curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT))
		return NULL;
	for (char *rest = list, *name = without_brackets(host); rest;) {
		if (entry_covers(text_trim(strsep(&rest, ",")), name, port))
			return NULL;
	}
	return text_starts_with(server, "https://") ? variable("HTTPS_PROXY", "https_proxy")
						    : variable("HTTP_PROXY", "http_proxy");
}

int proxy_check(const char *proxy, struct error *err)
{
	static const char *const schemes[] = { "http",    "https",  "socks",  "socks4",
					       "socks4a", "socks5", "socks5h" };
	AUTO_FREE char *whole = xasprintf("%s%s", strstr(proxy, "://") ? "" : "http://", proxy);
	AUTO(drop_url) CURLU *url = curl_url();
	AUTO(drop_part) char *scheme = NULL;

	if (curl_url_set(url, CURLUPART_URL, whole, CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK)
		curl_url_get(url, CURLUPART_SCHEME, &scheme, 0);
	for (size_t i = 0; scheme && i < ARRAY_SIZE(schemes); i++) {
		if (strcasecmp(scheme, schemes[i]) == 0)
			return 0;
	}
	return error_set(err, -EINVAL,
			 "not an http, https or socks5 URL; a password's special characters need %%-escapes");
}
