#include "nic/vf_mac.h"

#include <linux/if_ether.h>
#include <net/if_arp.h>

#include "base/address.h"
#include "base/json.h"
#include "base/text.h"
#include "nic/link_retry.h"
#include "nic/vf.h"

#define RESET_WAIT 5000
#define REFUSAL_WAIT 1000

static int not_shown(const struct nic_work *work, const char *mac, struct error *err)
{
	return error_set(err, -EINPROGRESS, "%s has not come out of its reset with the MAC %s",
			 work->link.name, mac);
}

/* Returns 1 if the link has taken the MAC, and 0 if it refuses that or is not on the host. */
static int offer(struct nic_work *work, const char *mac, struct error *err)
{
	int rc = nic_work_find_link(work, err);

	if (rc < 0 || work->link.type != ARPHRD_ETHER || text_equal(work->link.mac, mac))
		return rc == -EINPROGRESS || rc == -ENOENT ? 0 : rc;
	/* In a reset, iavf takes 2.5 seconds to say EAGAIN. */
	if (work->repeated && !patience_is_left(work->nic->patience))
		return not_shown(work, mac, err);
	rc = link_set_address(work->nic->host->route, work->link.index, mac, err);
	if (rc == 0)
		text_copy(work->link.mac, sizeof(work->link.mac), mac);
	return rc == -EAGAIN ? not_shown(work, mac, err) : rc == 0;
}

/* Not the claim's, since ice would then see nothing new in that when its PF is given it, and not pin it. */
static struct address_text trial_mac(const char *own)
{
	uint8_t bytes[ETH_ALEN] = { 0 };

	hwaddr_parse(own, bytes, sizeof(bytes));
	bytes[0] |= 2;
	bytes[1] ^= 0xff;
	return hwaddr_text(bytes, sizeof(bytes));
}

/* Intel's and Broadcom's PFs report a MAC that the VF chose just like one that they were given, but only the
 * second kind stops an untrusted VF from choosing another. So the one way to tell is to try. */
int vf_mac_learn_origin(struct nic_work *work, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	const char *mac = nic->settings->vf.mac, *found = json_text_at(nic->original->vf, "mac");
	struct record *record = work->context;
	json_auto_t *now = NULL;

	if (!record || !mac || !found || !text_equal(found, nic->original->link.mac) ||
	    text_equal(found, mac) || nic->original->chose_mac || json_true_at(nic->original->vf, "trust") ||
	    text_equal(nic->original->driver, "mlx5_core"))
		return 0;

	struct address_text trial = trial_mac(found);
	int rc = nic_vf_read(nic, &now, err);

	if (rc < 0 || json_true_at(now, "trust"))
		return rc;
	if (text_equal(json_text_at(now, "mac"), found)) {
		rc = offer(work, trial.text, err);
		if (rc <= 0)
			return rc;
		json_decref(TAKE(now));
		rc = nic_vf_read(nic, &now, err);
	}
	if (rc < 0 || !text_equal(json_text_at(now, "mac"), trial.text))
		return rc;
	record->devices[nic->device - record->devices].original.chose_mac = true;
	return record_save(record, FILE_DURABLE, err);
}

int vf_mac_offer_original(struct nic_work *work, struct error *err)
{
	const struct nic_original *original = work->nic->original;
	int rc = original->link.mac && original->vf ? offer(work, original->link.mac, err) : 0;

	return rc < 0 ? rc : 0;
}

int vf_mac_set(struct nic_work *work, struct error *err)
{
	const struct claimed_nic *nic = work->nic;
	const char *mac = work->mac;
	int rc = nic_work_find_link(work, err);

	if (rc < 0 || !mac || work->link.type != ARPHRD_ETHER || text_equal(work->link.mac, mac))
		return rc;
	/* iavf takes its PF's at the end of the reset. Asking it meanwhile blocks every link on the node. */
	if (work->mac_sent && text_equal(nic->original->driver, "iavf") &&
	    nic_work_may_wait(work, RESET_WAIT))
		return not_shown(work, mac, err);
	if (work->repeated && !patience_is_left(nic->patience))
		return not_shown(work, mac, err);

	work->mac_set = true;
	rc = link_set_address(nic->host->route, work->link.index, mac, err);
	if (rc == -EAGAIN || (rc == -EACCES && (work->mac_sent || nic_work_may_wait(work, REFUSAL_WAIT))))
		return not_shown(work, mac, err);
	if (rc < 0)
		rc = link_give_mac(nic->host->route, work->link.index, mac, NULL, err);
	return rc == -EAGAIN ? -EINPROGRESS : rc;
}
