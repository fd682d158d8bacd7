/* A kubeconfig's credential plugin: a program that prints a token or a client certificate, as those of the
 * clouds and of single sign-on do. Only a person's commands run one, never the daemon. */
#pragma once

#include "plugin/apiserver/credentials.h"

/* Checks a user's "exec" entry, and adds what the plugin may be told of the cluster. */
int exec_plugin_read(const json_t *exec, const json_t *cluster, struct exec_plugin **ret, struct error *err);
void exec_plugin_free(struct exec_plugin *plugin);

/* Runs credentials->plugin, for as long as it takes, and replaces the token, certificate, key and expiry. */
int exec_plugin_run(struct credentials *credentials, struct error *err);

/* The last step of that: takes them from what the plugin printed. No error quotes it. */
int exec_plugin_take_output(const char *text, size_t size, struct credentials *credentials,
			    struct error *err);
