/* The registration service: the kubelet asks what the plugin is, then says whether it accepts it. */
#pragma once

#include "plugin/kubelet/rpc_server.h"
#include "plugin/kubelet/sockets.h"

struct registration {
	const struct kubelet_options *options;
	struct sockets *sockets;
};

/* Their context is a struct registration. */
extern const struct rpc_method registration_methods[];
