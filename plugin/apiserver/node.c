#include "plugin/apiserver/node.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

#define HASH_DIGITS 16
#define LABEL_LIMIT 63

json_t *node_owner_references(const char *node, const char *uid)
{
	return json_pack("[{ss ss ss ss sb}]", "apiVersion", "v1", "kind", "Node", "name", node, "uid", uid,
			 "controller", 1);
}

char *node_short_name(const char *node, size_t limit)
{
	if (strlen(node) <= limit)
		return xstrdup(node);
	/* With no dash before the hash, the result is a valid name even if the cut follows a dot. */
	return xasprintf("%.*s%0*" PRIx64, (int)limit - HASH_DIGITS, node, HASH_DIGITS, text_hash(node));
}

char *node_label_value(const char *node)
{
	return node_short_name(node, LABEL_LIMIT);
}
