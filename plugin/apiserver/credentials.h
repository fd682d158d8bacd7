/* Where the API server is, and how each side proves who it is. No error quotes a token or a key. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "base/error.h"

/* At most one is set. A file is read again for each connection, so it may be rotated. */
struct pem {
	char *path, *data;
};

#define PLUGIN_NEVER_EXPIRES ((time_t)INT64_MAX)

struct credentials {
	/* Set these two before reading. Only a person's credentials have a namespace or a plugin. */
	bool of_person;
	const char *context; /* in place of the current one, or NULL */

	char *server;                  /* a URL that does not end in '/' */
	char *tls_server_name, *proxy; /* or NULL */
	bool insecure;
	struct pem authority, certificate, key;
	char *token, *token_file; /* or NULL; the token is what the file held at first */
	char *namespace;
	struct exec_plugin *plugin; /* or NULL; it gives the token, the certificate and the key */
	time_t plugin_expiry;       /* when to run it again */
};

/* Each of these may leave a part of *credentials filled when it fails: clear it either way. */

/* paths is one file, or several with ':' between them, of which those that exist are merged. */
int credentials_from_kubeconfig(const char *paths, struct credentials *credentials, struct error *err);
int credentials_in_cluster(struct credentials *credentials, struct error *err);
/* From where kubectl would take them; paths may be NULL. Runs the plugin, if there is one. */
int credentials_of_person(const char *paths, struct credentials *credentials, struct error *err);
void credentials_clear(struct credentials *credentials);

/* The two steps of reading kubeconfigs. merged starts as an empty object, and the first file to define a name
 * wins. Relative paths in the document start at the folder of path. */
int kubeconfig_merge(json_t *merged, const json_t *document, const char *path, struct error *err);
int kubeconfig_resolve(const json_t *merged, struct credentials *credentials, struct error *err);

/* Reads the files that the credentials name, and refuses now what could never work. */
int credentials_complete(struct credentials *credentials, struct error *err);
/* The part of that which is about the token, the certificates and the key. */
int credentials_check(struct credentials *credentials, struct error *err);

/* The caller frees *ret, which pem_read() leaves NULL if there is none. */
int pem_read(const struct pem *pem, char **ret, struct error *err);
int token_read(const char *path, char **ret, struct error *err);
