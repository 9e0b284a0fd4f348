/* Which transport NCCL chose. It has no call that says, so its log is read through a pipe. */
#ifndef WORKER_TRANSPORT_NCCL_NCCL_LOG_H
#define WORKER_TRANSPORT_NCCL_NCCL_LOG_H

#include <stdbool.h>

/* Each text is empty until the log has given it. */
struct nccl_choice {
    char network[32];  /* between nodes: "IB", "Socket" or a plugin's name */
    char devices[200]; /* its RDMA ports */
    char routes[64];   /* of the connections made so far, such as "NET/IB, SHM" */
    bool over_tcp;
};

/* Call it before each group forms, and before any other call of NCCL. What the user's NCCL_DEBUG
 * asks for still goes to standard output. A log that the user sends to a file is not read. */
void nccl_log_watch(bool expects_rdma);

/* Gives what NCCL chose for the present group. */
struct nccl_choice nccl_log_choice(void);

/* Whether the group gathers over TCP where RDMA was expected. If so, it logs a warning. */
bool nccl_warn_of_tcp(void);

#endif
