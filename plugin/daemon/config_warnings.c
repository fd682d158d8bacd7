#include "plugin/daemon/config_warnings.h"

#include "base/log.h"

const char *config_warning_of(const struct group *group)
{
	if (!group->namespaces || group->reserved)
		return NULL;
	return "it has namespaces but is not reserved, so other namespaces' claims can be allocated its "
	       "devices, "
	       "fail, and keep them; set reserved: true, and give it a class of its own";
}

void config_warnings_log(const struct node_config *config)
{
	const struct group *group;

	for (size_t i = 0; (group = node_config_group_at(config, i)); i++) {
		if (config_warning_of(group))
			log_warn("group %s: %s", group->name, config_warning_of(group));
	}
}
