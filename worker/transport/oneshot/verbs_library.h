/* libibverbs is opened on first use, and is not packaged: it must match the host's drivers, and a
 * machine without RDMA need not have it. Its calls that post and poll are inline. */
#ifndef WORKER_TRANSPORT_ONESHOT_VERBS_LIBRARY_H
#define WORKER_TRANSPORT_ONESHOT_VERBS_LIBRARY_H

#include <infiniband/verbs.h>

#include "base/status.h"

// clang-format off
#define VERBS_FUNCTIONS(X) \
    X(get_device_list) X(free_device_list) X(get_device_name) X(open_device) X(close_device) \
    X(query_port) X(alloc_pd) X(dealloc_pd) X(reg_mr) X(dereg_mr) X(create_cq) X(destroy_cq) \
    X(create_qp) X(modify_qp) X(destroy_qp) X(wc_status_str)
// clang-format on

#define VERBS_MEMBER(name) __typeof__(ibv_##name) *(name);
struct verbs_library {
    VERBS_FUNCTIONS(VERBS_MEMBER)
};

struct status verbs_library_load(struct verbs_library *verbs);

#endif
