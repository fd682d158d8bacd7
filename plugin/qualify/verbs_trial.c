#include "plugin/qualify/verbs_trial.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/text.h"
#include "nic/patience.h"

#define LARGE_REGION ((size_t)8 << 20)
#define SMALL_REGION ((size_t)16 << 10) /* within any limit on locked memory */
#define MESSAGE (SMALL_REGION / 2)
#define ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

/* The library is optional, so it is not linked in. */
static void *library;
#define VERB(name) ((__typeof__(&(name)))dlsym(library, #name))

struct verbs_port {
	struct ibv_context *context;
	struct ibv_pd *domain;
	uint8_t number, gid_index;
	struct ibv_port_attr attributes;
	union ibv_gid gid;
};

/* -ELIBACC: there is no library, or it has no provider for the device. */
static int open_port(const struct nic_description *nic, struct verbs_port *ret, struct error *err)
{
	library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_GLOBAL);
	if (!library)
		return error_set(err, -ELIBACC, "install libibverbs and its providers: %s", dlerror());

	struct ibv_device **device = VERB(ibv_get_device_list)(NULL);
	if (!device)
		return error_sys(err, -errno, "list the RDMA devices");
	while (*device && !text_equal((*device)->name, nic->rdma_device))
		device++;
	if (!*device)
		return error_set(err, -ELIBACC, "libibverbs does not list %s; install its provider",
				 nic->rdma_device);
	*ret = (struct verbs_port){ VERB(ibv_open_device)(*device), .number = nic->rdma_port ?: 1 };
	if (!ret->context)
		return error_sys(err, -errno, "open %s", nic->rdma_device);
	ret->domain = VERB(ibv_alloc_pd)(ret->context);
	return ret->domain ? 0 : error_sys(err, -errno, "allocate a protection domain");
}

static int register_memory(const struct verbs_port *port, size_t size, struct ibv_mr **ret, struct error *err)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*ret = memory == MAP_FAILED ? NULL : VERB(ibv_reg_mr)(port->domain, memory, size, ACCESS);
	return *ret ? 0 : error_sys(err, -errno, "register %zu KiB", size >> 10);
}

static enum step_verdict verdict_of(int rc)
{
	if (rc == -ELIBACC || rc == -ENETDOWN)
		return STEP_NOT_TRIED;
	return rc == -EOPNOTSUPP ? STEP_REFUSED : STEP_FAILED;
}

enum step_verdict verbs_try_memory(const struct nic_description *nic, struct error *words)
{
	struct verbs_port port;
	struct ibv_mr *region;
	struct rlimit limit;
	int rc = open_port(nic, &port, words);

	rc = rc ?: register_memory(&port, LARGE_REGION, &region, words);
	if (rc == 0)
		return error_set(words, STEP_PASSED, "registered %zu KiB", LARGE_REGION >> 10);
	if (rc != -ENOMEM || getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur > 2 * LARGE_REGION)
		return verdict_of(rc);
	rc = open_port(nic, &port, words);
	rc = rc ?: register_memory(&port, SMALL_REGION, &region, words);
	if (rc < 0)
		return verdict_of(rc);
	return error_set(words, STEP_PASSED, "registered %zu KiB; this process may lock only %llu KiB",
			 SMALL_REGION >> 10, (unsigned long long)limit.rlim_cur >> 10);
}

static int read_port(const struct nic_description *nic, struct verbs_port *port, struct error *err)
{
	int code = VERB(ibv_query_port)(port->context, port->number, (void *)&port->attributes);

	if (code != 0)
		return error_sys(err, -abs(code), "read port %d", port->number);
	if (port->attributes.state != IBV_PORT_ACTIVE)
		return error_set(err, -ENETDOWN, "port %d of %s is not active", port->number,
				 nic->rdma_device);
	if (port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET && nic->gid_index < 0)
		return error_set(err, -ENOENT, "the link's address has no RoCE v2 GID");
	port->gid_index = nic->gid_index < 0 ? 0 : nic->gid_index;
	if (VERB(ibv_query_gid)(port->context, port->number, port->gid_index, &port->gid) != 0)
		return error_sys(err, -errno, "read GID %d", port->gid_index);
	return 0;
}

static int create_pair(const struct verbs_port *port, struct ibv_cq *queue, struct ibv_qp **ret,
		       struct error *err)
{
	struct ibv_qp_init_attr wanted = {
		.send_cq = queue,
		.recv_cq = queue,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};

	*ret = VERB(ibv_create_qp)(port->domain, &wanted);
	return *ret ? 0 : error_sys(err, -errno, "create a reliable queue pair");
}

static int connect_pair(const struct verbs_port *port, struct ibv_qp *pair, const struct ibv_qp *peer,
			struct error *err)
{
	static const struct {
		enum ibv_qp_state state;
		const char *name;
		int mask;
	} stages[] = {
		{ IBV_QPS_INIT, "INIT", IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, "RTR",
		  IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
			  IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, "RTS",
		  IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			  IBV_QP_MAX_QP_RD_ATOMIC },
	};
	/* An InfiniBand VF needs the global header too, since it may share its PF's LID. */
	struct ibv_qp_attr attributes = {
		.port_num = port->number,
		.qp_access_flags = ACCESS,
		.ah_attr = { .grh = { .dgid = port->gid, .sgid_index = port->gid_index, .hop_limit = 1 },
			     .dlid = port->attributes.lid,
			     .is_global = 1,
			     .port_num = port->number },
		.path_mtu = port->attributes.active_mtu,
		.dest_qp_num = peer->qp_num,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 6,
	};

	for (size_t i = 0; i < ARRAY_SIZE(stages); i++) {
		attributes.qp_state = stages[i].state;

		int code = VERB(ibv_modify_qp)(pair, &attributes, IBV_QP_STATE | stages[i].mask);
		if (code != 0)
			return error_sys(err, -abs(code), "bring a queue pair to %s", stages[i].name);
	}
	return 0;
}

/* From the first half of the region to the second. */
static int write_message(struct ibv_qp *pair, const struct ibv_mr *region, struct error *err)
{
	char *from = region->addr, *to = from + MESSAGE;
	struct ibv_sge piece = { (uintptr_t)from, MESSAGE, region->lkey };
	struct ibv_send_wr request = { .sg_list = &piece,
				       .num_sge = 1,
				       .opcode = IBV_WR_RDMA_WRITE,
				       .send_flags = IBV_SEND_SIGNALED,
				       .wr.rdma = { (uintptr_t)to, region->rkey } };
	struct ibv_send_wr *refused;
	struct patience patience = { 0 };
	struct ibv_wc completion;

	arc4random_buf(from, MESSAGE);

	int count, code = ibv_post_send(pair, &request, &refused);
	if (code != 0)
		return error_sys(err, -abs(code), "post an RDMA write");
	while ((count = ibv_poll_cq(pair->send_cq, 1, &completion)) == 0 && patience_pause(&patience, 1))
		;
	if (count <= 0)
		return error_set(err, -ETIMEDOUT, "the RDMA write did not complete");
	if (completion.status != IBV_WC_SUCCESS)
		return error_set(err, -EIO, "the RDMA write failed: %s",
				 VERB(ibv_wc_status_str)(completion.status));
	return memcmp(from, to, MESSAGE) == 0 ? 0
					      : error_set(err, -EIO, "the RDMA write delivered other data");
}

enum step_verdict verbs_try_loopback(const struct nic_description *nic, struct error *words)
{
	struct verbs_port port;
	struct ibv_mr *region = NULL;
	struct ibv_qp *one = NULL, *other = NULL;
	int rc = open_port(nic, &port, words);

	rc = rc ?: read_port(nic, &port, words);
	rc = rc ?: register_memory(&port, SMALL_REGION, &region, words);
	if (rc < 0)
		return verdict_of(rc);

	struct ibv_cq *queue = VERB(ibv_create_cq)(port.context, 4, NULL, NULL, 0);
	rc = queue ? 0 : error_sys(words, -errno, "create a completion queue");
	rc = rc ?: create_pair(&port, queue, &one, words);
	rc = rc ?: create_pair(&port, queue, &other, words);
	rc = rc ?: connect_pair(&port, one, other, words);
	rc = rc ?: connect_pair(&port, other, one, words);
	rc = rc ?: write_message(one, region, words);
	if (rc < 0)
		return verdict_of(rc);
	return error_set(words, STEP_PASSED, "wrote %zu KiB between two queue pairs, through GID %d",
			 MESSAGE >> 10, port.gid_index);
}
