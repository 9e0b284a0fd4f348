/* This machine's RDMA ports, as sysfs describes them. */
#ifndef WORKER_TRANSPORT_FABRIC_H
#define WORKER_TRANSPORT_FABRIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RDMA_PORTS = 32, PORT_NAME_BYTES = 64 };

struct rdma_port {
    char device[PORT_NAME_BYTES], interface[PORT_NAME_BYTES];
    char cable[PORT_NAME_BYTES]; /* the socket on the case, which a GB10 shows as two devices */
    int32_t number, gigabits, mtu;
    bool is_active, is_roce;
    bool can_open;    /* this process may use its verbs device */
    uint32_t address; /* IPv4, for RoCE v2, in the host's byte order; or 0 */
    int32_t prefix_bits, gid_index;
};

struct fabric {
    struct rdma_port ports[MAX_RDMA_PORTS]; /* by device and number */
    int32_t count;
};

/* `root` is put before /sys and /dev. What cannot be read is left empty. */
void fabric_read(const char *root, struct fabric *fabric);

static inline bool port_is_usable(const struct rdma_port *port) {
    return port->is_active && (!port->is_roce || port->address != 0);
}

/* Counts the cables that have a usable port. Two mean a triangle or a ring. */
int32_t fabric_cables(const struct fabric *fabric);

/* Gives the length of the prefix that the usable RoCE ports' subnets all have. That is 0 without
 * such a port. */
enum { MIXED_PREFIXES = -1 };
int32_t fabric_prefix_bits(const struct fabric *fabric);

/* The first line of a small file, or nothing. */
__attribute__((format(printf, 3, 4))) bool read_line(char *line, size_t capacity,
                                                     const char *path_format, ...);

#endif
