/* The device's link in a container, and children of it as a shared NIC has them. */
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "netlink/ip.h"
#include "netlink/link.h"
#include "plugin/qualify/step.h"

#define LEAST_MTU 1280

/* The pin is a mount, and ends with its mount namespace. The kernel then returns a NIC's link to the host. */
static bool could_be_destroyed(const struct step_subject *subject)
{
	return subject->sysfs->type == SYSFS_VIRTUAL && namespace_of(1, "mnt") != namespace_of(0, "mnt");
}

const char *step_plan_link(const struct step_subject *subject, const char *share_mode, bool with_address,
			   struct step_plan *plan)
{
	if (!subject->sysfs->netdev_count)
		return "the device has no link";
	if (!share_mode && subject->has_parts)
		return STEP_HAS_PARTS;
	if (!share_mode && could_be_destroyed(subject))
		return "a virtual link would be lost if this container ended meanwhile; run qualify on the "
		       "host";

	/* Without these, the kernel would greet the neighbours and ask for routers. */
	json_t *sysctls = json_pack("{ss ss*}", "net.ipv4.conf.IFNAME.arp_notify", "0",
				    "net.ipv6.conf.IFNAME.disable_ipv6",
				    file_exists("/proc/sys/net/ipv6") ? "1" : NULL);

	plan->share_mode = share_mode;
	plan->config =
		json_pack("{ss s{ss so so*}}", "attach", "pod", "interface", "name", STEP_LINK, "sysctls",
			  sysctls, "addresses", with_address ? json_pack("[s]", STEP_ADDRESS) : NULL);
	return NULL;
}

static const char *plan_attach(const struct qualify_step *step, const struct step_subject *subject,
			       struct step_plan *plan)
{
	const char *why_not = step_plan_link(subject, NULL, true, plan);
	int mtu = (int)json_int_at(subject->found, "interface.link.mtu", 0);
	json_t *interface = json_at(plan->config, "interface");

	(void)step;
	if (why_not)
		return why_not;
	/* A larger one could need the PF's to be raised. */
	if (mtu > LEAST_MTU)
		json_object_set_new(interface, "mtu", json_integer(MAX(MIN(mtu - 100, 1400), LEAST_MTU)));
	json_object_set_new(interface, "routes", json_pack("[{ss}]", "destination", STEP_ROUTE));
	return NULL;
}

static int require_entry(const struct step_scene *scene, const struct link *link, enum ip_kind kind,
			 const char *key, const char *wanted, struct error *err)
{
	json_auto_t *entries = NULL;
	int rc = ip_list(scene->pod->route, kind, link->index, &entries, err);

	if (json_array_find(entries, key, wanted))
		return 0;
	return rc ?: error_set(err, -ENOENT, "the link's %s lack %s", ip_kind_key(kind), wanted);
}

static int require_link(const struct step_scene *scene, struct link *ret, struct error *err)
{
	int rc = link_get_named(scene->pod->route, STEP_LINK, ret, err);

	if (rc < 0)
		return error_wrap(err, rc, "find the link in its namespace");
	return ret->up ? 0 : error_set(err, -ENETDOWN, "the link is not up");
}

static enum step_verdict check_attach(const struct qualify_step *step, const struct step_scene *scene,
				      struct error *words)
{
	int mtu = scene->device->settings.interface.mtu;
	struct link link;
	int rc = require_link(scene, &link, words);

	(void)step;
	rc = rc ?: require_entry(scene, &link, IP_ADDRESSES, "address", STEP_ADDRESS, words);
	rc = rc ?: require_entry(scene, &link, IP_ROUTES, "destination", STEP_ROUTE, words);
	if (rc < 0)
		return STEP_FAILED;
	if (mtu > 0 && link.mtu != mtu)
		return error_set(words, STEP_IGNORED, "the driver accepted the MTU %d, but reports %d", mtu,
				 link.mtu);
	return error_set(words, STEP_PASSED, "up %s carrier, with MTU %d, an address and a route",
			 link.carrier ? "with" : "without", link.mtu);
}

static const char *plan_child(const struct qualify_step *step, const struct step_subject *subject,
			      struct step_plan *plan)
{
	bool infiniband = subject->facts->link_type == SYSFS_LINK_INFINIBAND;

	if (infiniband != text_equal(step->argument, "ipoib"))
		return infiniband ? "it is for Ethernet" : "it is for InfiniBand";
	return step_plan_link(subject, step->argument, false, plan);
}

static enum step_verdict check_child(const struct qualify_step *step, const struct step_scene *scene,
				     struct error *words)
{
	struct link link;

	if (require_link(scene, &link, words) < 0)
		return STEP_FAILED;
	if (!text_equal(link.kind, step->argument))
		return error_set(words, STEP_FAILED, "the child link is of the kind \"%s\"", link.kind);
	return error_set(words, STEP_PASSED, "a child link is up");
}

const struct qualify_step link_steps[] = {
	{ "attach", plan_attach, .check = check_attach },
	{ "share.macvlan", plan_child, check_child, "macvlan", true },
	{ "share.ipvlan", plan_child, check_child, "ipvlan", true },
	{ "share.ipoib", plan_child, check_child, "ipoib", true },
	{ 0 },
};
