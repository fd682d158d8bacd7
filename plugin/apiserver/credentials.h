/* Where the API server is, and how each side proves who it is. No error quotes a token or a key. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

/* At most one is set. A file is read again for each connection, so it may be rotated. */
struct pem {
	char *path, *data;
};

struct credentials {
	char *server;                  /* a URL that does not end in '/' */
	char *tls_server_name, *proxy; /* or NULL */
	bool insecure;
	struct pem authority, certificate, key;
	char *token, *token_file; /* or NULL; the token is what the file held at first */
};

/* Each of these may leave a part of *credentials filled when it fails: clear it either way. */

/* paths is one file, or several with ':' between them, of which those that exist are merged. */
int credentials_from_kubeconfig(const char *paths, struct credentials *credentials, struct error *err);
int credentials_in_cluster(struct credentials *credentials, struct error *err);
void credentials_clear(struct credentials *credentials);

/* The two steps of reading kubeconfigs. merged starts as an empty object, and the first file to define a name
 * wins. Relative paths in the document start at the folder of path. */
int kubeconfig_merge(json_t *merged, const json_t *document, const char *path, struct error *err);
int kubeconfig_resolve(const json_t *merged, struct credentials *credentials, struct error *err);

/* Reads the files that the credentials name, and refuses now what could never work. */
int credentials_complete(struct credentials *credentials, struct error *err);

/* The caller frees *ret. */
int token_read(const char *path, char **ret, struct error *err);
