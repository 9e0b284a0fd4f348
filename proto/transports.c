#include "proto/transports.h"

const char *const SMALL_GATHERS_CHOICES[] = {"auto", "nccl", "rdma", "shm", NULL};

const char *transport_name(enum transport_kind kind) {
    static const char *const NAMES[TRANSPORT_KINDS] = {"nccl", "rdma", "shm", "zmq"};
    return NAMES[kind];
}

enum transport_kind bulk_transport_kind(enum device_kind device) {
    return device == DEVICE_CUDA ? TRANSPORT_NCCL : TRANSPORT_ZMQ;
}

enum transport_kind oneshot_transport_kind(const struct assignment *assignment) {
    return assignment->small_gathers == SMALL_GATHERS_SHM ? TRANSPORT_SHM : TRANSPORT_RDMA;
}
