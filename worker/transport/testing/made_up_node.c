#include "worker/transport/testing/made_up_node.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/testing.h"

static char root[256];

const char *made_up_root(const char *name) {
    snprintf(root, sizeof root, "%s/%s", getenv("TEST_TMPDIR"), name);
    return root;
}

void made_up_file(const char *text, const char *format, ...) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/", root);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path + length, sizeof path - length, format, arguments);
    va_end(arguments);
    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static void put_gid(const char *device, int index, const char *gid, const char *type) {
    made_up_file(gid, "sys/class/infiniband/%s/ports/1/gids/%d", device, index);
    made_up_file(type, "sys/class/infiniband/%s/ports/1/gid_attrs/types/%d", device, index);
    made_up_file(device, "sys/class/infiniband/%s/ports/1/gid_attrs/ndevs/%d", device, index);
}

/* Its interface has its name. A `subnet` of 0 gives it only a link-local address. */
static void put_device(const char *device, const char *cable, bool up, int subnet) {
    char gid[64];
    snprintf(gid, sizeof gid, "0000:0000:0000:0000:0000:ffff:c0a8:%02x01", subnet);
    made_up_file(up ? "4: ACTIVE" : "1: DOWN", "sys/class/infiniband/%s/ports/1/state", device);
    made_up_file("Ethernet", "sys/class/infiniband/%s/ports/1/link_layer", device);
    made_up_file(cable, "sys/class/net/%s/phys_port_name", device);
    put_gid(device, 1, "fe80:0000:0000:0000:4ebb:47ff:fe00:0001", "RoCE v2");
    put_gid(device, 2, "0000:0000:0000:0000:0000:ffff:0a00:0001", "IB/RoCE v1");
    if (subnet != 0)
        put_gid(device, 5, gid, "RoCE v2");
}

struct nccl_site made_up_spark(int32_t cables, int32_t ranks) {
    static const char *const NAMES[] = {"no_cable", "one_cable", "two_cables"};
    made_up_root(NAMES[cables]);
    put_device("rocep1s0f0", "p0", cables > 0, 100);
    put_device("roceP2p1s0f0", "p0", cables > 0, 101);
    put_device("rocep1s0f1", "p1", true, cables > 1 ? 102 : 0);
    put_device("roceP2p1s0f1", "p1", cables > 1, 103);
    struct nccl_site site = {
        .interface = "enP7s7", .ranks = ranks, .version = 22809, .unified_memory = true};
    fabric_read(root, &site.fabric);
    return site;
}
