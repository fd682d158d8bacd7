/* The addresses of a network. */
#pragma once

#include "plugin/import/network.h"

/* Reads the ipam of the network's first plugin. Returns false, after a note, to leave the network out. */
bool import_ipam(struct import *import, struct network *network, struct source *plugin, const char *cni_name);
