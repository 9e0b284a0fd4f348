#include <dlfcn.h>
#include <stdio.h>
#include <strings.h>
#include <sys/resource.h>

#include "base/host/memory.h"
#include "worker/doctor/checks.h"

enum {
    SPARK_GIGABITS = 200,
    AMPLE_LOCKED_BYTES = 1 << 30,
};

struct dotted {
    char text[16];
};

static struct dotted dotted(uint32_t address) {
    struct dotted out;
    snprintf(out.text, sizeof out.text, "%u.%u.%u.%u", address >> 24, address >> 16 & 255,
             address >> 8 & 255, address & 255);
    return out;
}

static void report_address(const struct reporter *reporter, const struct rdma_port *port) {
    char subnet[32];
    uint32_t mask = (uint32_t)(UINT64_C(0xFFFFFFFF) << (32 - port->prefix_bits));
    snprintf(subnet, sizeof subnet, "%s/%d", dotted(port->address & mask).text, port->prefix_bits);
    report_fact(reporter, "address", subnet, "%s", dotted(port->address).text);
    report_fact(reporter, "mtu", subnet, "%d", port->mtu);
    if (port->cable[0] != '\0')
        report_fact(reporter, "cable", subnet, "%s", port->cable);
}

static void check_port(const struct reporter *reporter, const struct rdma_port *port,
                       enum grade grave) {
    char name[3 * PORT_NAME_BYTES], address[64] = "InfiniBand";
    snprintf(name, sizeof name, "%s:%d (%s)", port->device, port->number,
             port->interface[0] != '\0' ? port->interface : "no interface");
    if (!port->is_active) {
        report(reporter, GRADE_OK, "rdma", "%s is down, and is not used", name);
        return;
    }
    if (!port_is_usable(port)) {
        report(reporter, GRADE_WARNING, "rdma",
               "%s is up but has no IPv4 address, so it is not used; give it one, since a Spark's "
               "cable needs both of its devices for its full speed",
               name);
        return;
    }
    if (port->is_roce) {
        snprintf(address, sizeof address, "%s/%d, MTU %d", dotted(port->address).text,
                 port->prefix_bits, port->mtu);
        report_address(reporter, port);
    }
    if (!port->can_open)
        report(reporter, grave, "rdma",
               "%s cannot be opened through /dev/infiniband; load the module ib_uverbs, and give "
               "this user or container that folder's devices",
               name);
    else if (port->gigabits < SPARK_GIGABITS)
        report(reporter, GRADE_WARNING, "rdma",
               "%s runs at %d Gb/s, where a Spark can do %d; check the cable and the switch's port",
               name, port->gigabits, SPARK_GIGABITS);
    else
        report(reporter, GRADE_OK, "rdma", "%s is up at %d Gb/s: %s", name, port->gigabits,
               address);
}

void check_ports(const struct reporter *reporter, const struct fabric *fabric, bool needed) {
    enum grade grave = needed ? GRADE_FAILURE : GRADE_WARNING;
    for (int32_t i = 0; i < fabric->count; i++)
        check_port(reporter, &fabric->ports[i], grave);
    if (fabric_cables(fabric) > 0)
        return;
    if (!needed)
        report(reporter, GRADE_OK, "rdma", "no port is usable, and this group needs none");
    else if (fabric->count == 0)
        report(reporter, grave, "rdma",
               "there is no device in /sys/class/infiniband; plug in the cable, and load the "
               "module mlx5_ib");
    else
        report(reporter, grave, "rdma",
               "no port is both up and addressed; plug in the cable, bring its interfaces up, and "
               "give each an IPv4 address");
}

static void check_verbs(const struct reporter *reporter) {
    void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY);
    if (verbs)
        dlclose(verbs);
    else
        report(reporter, GRADE_FAILURE, "verbs",
               "NCCL cannot use RDMA without libibverbs.so.1; install libibverbs1 and "
               "ibverbs-providers");
    struct rlimit locked;
    if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur < AMPLE_LOCKED_BYTES)
        report(reporter, GRADE_WARNING, "verbs",
               "only %s of memory may be locked, and RDMA's buffers must be; start the worker "
               "after `ulimit -l unlimited`, or with LimitMEMLOCK=infinity",
               spell_size(locked.rlim_cur).text);
}

/* With any other value, NCCL connects nodes that are opposite in a ring, or takes the wrong cable.
 * Either of the first two at 0 makes it connect its trees at the start, whatever NCCL_ALGO says. */
static const struct ring_need {
    const char *name, *value;
} RING_NEEDS[] = {{"NCCL_CUMEM_ENABLE", "1"},
                  {"NCCL_RUNTIME_CONNECT", "1"},
                  {"NCCL_ALGO", "Ring"},
                  {"NCCL_IB_SUBNET_AWARE_ROUTING", "1"},
                  {"NCCL_IB_MERGE_NICS", "0"}};

static void check_ring_needs(const struct reporter *reporter) {
    for (size_t i = 0; i < sizeof RING_NEEDS / sizeof *RING_NEEDS; i++) {
        const char *given = nccl_variable(RING_NEEDS[i].name);
        if (given && given[0] != '\0' && strcasecmp(given, RING_NEEDS[i].value) != 0)
            report(reporter, GRADE_WARNING, "settings",
                   "%s=%.100s is set, and a ring of four without a switch needs %s; unset it, in "
                   "the environment or nccl.conf",
                   RING_NEEDS[i].name, given, RING_NEEDS[i].value);
    }
}

void check_routing(const struct reporter *reporter, const struct nccl_site *site) {
    if (fabric_cables(&site->fabric) < 2 || site->ranks < 3)
        return;
    if (site->version > 0 && site->version < NCCL_WITH_SUBNET_ROUTING)
        report(reporter, GRADE_WARNING, "nccl",
               "this node has two cables, and this NCCL cannot tell which leads to which node; "
               "unless both go to a switch, install 2.30.7 or later");
    if (fabric_prefix_bits(&site->fabric) == MIXED_PREFIXES &&
        !nccl_variable("NCCL_IB_SUBNET_PREFIX_LEN"))
        report(reporter, GRADE_WARNING, "settings",
               "the RDMA ports' netmasks differ, so NCCL takes each for a /24 and may choose the "
               "wrong cable; give them all the same length");
    if (site->is_ring)
        check_ring_needs(reporter);
}

void check_nccl_site(const struct reporter *reporter, const struct nccl_site *site) {
    check_verbs(reporter);
    check_routing(reporter, site);
    struct nccl_settings settings;
    nccl_settings_derive(site, &settings);
    for (const struct nccl_setting *setting = settings.items;
         setting < settings.items + settings.count; setting++)
        report(reporter, GRADE_OK, "settings", "%s=%s (%s)", setting->name, setting->value,
               setting->is_users ? "given" : "derived");
    if (site->interface[0] == '\0' && !nccl_variable("NCCL_SOCKET_IFNAME"))
        report(reporter, GRADE_WARNING, "settings",
               "the coordinator is reached by loopback, so NCCL must guess its interface; give "
               "--coordinator the address that the other nodes use");
    if (nccl_variable("NCCL_IB_GID_INDEX"))
        report(reporter, GRADE_WARNING, "settings",
               "NCCL_IB_GID_INDEX is set, but an address's index can change when a link comes up; "
               "unset it");
    if (nccl_settings_are_stale(&settings))
        report(reporter, GRADE_WARNING, "settings",
               "NCCL started before the links were like this; restart this worker");
}
