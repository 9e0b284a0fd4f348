#include "worker/transport/fabric.h"

#include <arpa/inet.h>
#include <glob.h>
#include <linux/limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "worker/transport/local_address.h"

enum { MAX_GIDS = 256, USUAL_PREFIX_BITS = 24 };

bool read_line(char *line, size_t capacity, const char *path_format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    FILE *file = fopen(path, "re");
    bool found = file && fgets(line, (int)capacity, file);
    line[found ? strcspn(line, "\n") : 0] = '\0';
    if (file)
        fclose(file);
    return found;
}

/* The name of the first entry in `port_dir`/../../device/`folder`. */
static void first_of_device(const char *port_dir, const char *folder, char name[PORT_NAME_BYTES]) {
    char pattern[PATH_MAX];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/../../device/%s/*", port_dir, folder);
    if (glob(pattern, 0, NULL, &found) == 0)
        snprintf(name, PORT_NAME_BYTES, "%s", strrchr(found.gl_pathv[0], '/') + 1);
    globfree(&found);
}

/* Each address of the port's interface is in its table of GIDs, mapped into IPv6. */
static void find_address(const char *port_dir, struct rdma_port *port) {
    char line[64];
    for (int32_t index = 0; index < MAX_GIDS && port->address == 0; index++) {
        struct in6_addr gid;
        if (!read_line(line, sizeof line, "%s/gid_attrs/types/%d", port_dir, index) ||
            strcmp(line, "RoCE v2") != 0 ||
            !read_line(line, sizeof line, "%s/gids/%d", port_dir, index) ||
            inet_pton(AF_INET6, line, &gid) != 1 || !IN6_IS_ADDR_V4MAPPED(&gid))
            continue;
        port->address = ntohl(gid.s6_addr32[3]);
        port->gid_index = index;
        read_line(port->interface, PORT_NAME_BYTES, "%s/gid_attrs/ndevs/%d", port_dir, index);
    }
    struct local_interface interface = {.prefix_bits = USUAL_PREFIX_BITS};
    find_local_interface(port->address, &interface);
    port->prefix_bits = interface.prefix_bits;
}

/* `port_dir` ends in DEVICE/ports/NUMBER. */
static struct rdma_port read_port(const char *root, const char *port_dir, const char *device) {
    struct rdma_port port = {.number = (int32_t)strtol(strrchr(port_dir, '/') + 1, NULL, 10)};
    char line[64], verbs[PORT_NAME_BYTES] = "", path[PATH_MAX];
    snprintf(port.device, sizeof port.device, "%.*s", (int)strcspn(device, "/"), device);
    port.is_active =
        read_line(line, sizeof line, "%s/state", port_dir) && !strcmp(line, "4: ACTIVE");
    port.is_roce =
        read_line(line, sizeof line, "%s/link_layer", port_dir) && !strcmp(line, "Ethernet");
    read_line(line, sizeof line, "%s/rate", port_dir);
    port.gigabits = (int32_t)strtol(line, NULL, 10);
    if (port.is_roce)
        find_address(port_dir, &port);
    if (port.interface[0] == '\0')
        first_of_device(port_dir, "net", port.interface);
    read_line(line, sizeof line, "%s/sys/class/net/%s/mtu", root, port.interface);
    port.mtu = (int32_t)strtol(line, NULL, 10);
    read_line(port.cable, sizeof port.cable, "%s/sys/class/net/%s/phys_port_name", root,
              port.interface);
    first_of_device(port_dir, "infiniband_verbs", verbs);
    snprintf(path, sizeof path, "%s/dev/infiniband/%s", root, verbs);
    port.can_open = verbs[0] != '\0' && access(path, R_OK | W_OK) == 0;
    return port;
}

void fabric_read(const char *root, struct fabric *fabric) {
    static const char ENDING[] = "*/ports/*";
    char pattern[PATH_MAX];
    size_t length = snprintf(pattern, sizeof pattern, "%s/sys/class/infiniband/%s", root, ENDING);
    fabric->count = 0;
    glob_t found;
    if (length < sizeof pattern && glob(pattern, 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc && i < MAX_RDMA_PORTS; i++) {
            const char *port_dir = found.gl_pathv[i], *device = strrchr(port_dir, '/');
            for (device -= strlen("/ports"); device[-1] != '/';)
                device--;
            fabric->ports[fabric->count++] = read_port(root, port_dir, device);
        }
        globfree(&found);
    }
}

int32_t fabric_cables(const struct fabric *fabric) {
    int32_t cables = 0;
    for (const struct rdma_port *port = fabric->ports; port < fabric->ports + fabric->count;
         port++) {
        bool is_new = port_is_usable(port);
        for (const struct rdma_port *earlier = fabric->ports; earlier < port; earlier++)
            is_new &= !port_is_usable(earlier) || strcmp(earlier->cable, port->cable) != 0;
        cables += is_new;
    }
    return cables;
}

int32_t fabric_prefix_bits(const struct fabric *fabric) {
    int32_t bits = 0;
    for (const struct rdma_port *port = fabric->ports; port < fabric->ports + fabric->count;
         port++) {
        if (!port->is_roce || !port_is_usable(port))
            continue;
        if (bits != 0 && port->prefix_bits != bits)
            return MIXED_PREFIXES;
        bits = port->prefix_bits;
    }
    return bits;
}
