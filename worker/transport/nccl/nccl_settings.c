#include "worker/transport/nccl/nccl_settings.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "worker/transport/local_address.h"

/* Like the environment, it is the whole process's. */
static struct nccl_settings applied;
static bool has_applied;

struct nccl_library nccl_library_find(void) {
    struct nccl_library library = {0};
    void *handle = dlopen("libnccl.so.2", RTLD_NOW);
    int (*get_version)(int *) = handle ? dlsym(handle, "ncclGetVersion") : NULL;
    if (!get_version) {
        library.found =
            status_error(STATUS_UNSUPPORTED,
                         "%s; install libnccl2, or put its folder in LD_LIBRARY_PATH", dlerror());
        return library;
    }
    get_version(&library.version);
    Dl_info origin;
    if (dladdr(get_version, &origin) != 0)
        snprintf(library.path, sizeof library.path, "%s", origin.dli_fname);
    return library;
}

void nccl_site_read(const char *root, const char *coordinator, struct nccl_site *site) {
    fabric_read(root, &site->fabric);
    site->version = nccl_library_find().version;
    char text[LOCAL_ADDRESS_BYTES];
    struct local_interface interface = {0};
    if (!failed(local_address_towards(coordinator, text)) && strncmp(text, "127.", 4) != 0)
        find_local_interface(ntohl(inet_addr(text)), &interface);
    snprintf(site->interface, sizeof site->interface, "%s", interface.name);
}

static void import_file(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (char line[2048]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        char *equals = strchr(line, '=');
        if (equals && line[0] != '#') {
            *equals = '\0';
            setenv(line, equals + 1, 0);
        }
    }
    fclose(file);
}

/* NCCL's files give way to the environment, so a derived value would hide what the user put in
 * them. They are taken into the environment first, as NCCL is about to do. */
const char *nccl_variable(const char *name) {
    static bool imported;
    if (!imported) {
        char path[PATH_MAX];
        const char *given = getenv("NCCL_CONF_FILE");
        const struct passwd *user = getpwuid(getuid());
        snprintf(path, sizeof path, "%s/.nccl.conf", user ? user->pw_dir : "");
        import_file(given && given[0] != '\0' ? given : path);
        import_file("/etc/nccl.conf");
        imported = true;
    }
    return getenv(name);
}

static const char *users_value(const char *name) {
    for (int32_t i = 0; i < applied.count; i++)
        if (strcmp(applied.items[i].name, name) == 0 && !applied.items[i].is_users)
            return NULL;
    return nccl_variable(name);
}

/* An empty `derived` leaves the choice to NCCL. */
static void choose(struct nccl_settings *settings, const char *name, const char *derived) {
    const char *users = users_value(name);
    if (!users && derived[0] == '\0')
        return;
    INVARIANT(settings->count < MAX_NCCL_SETTINGS);
    struct nccl_setting *setting = &settings->items[settings->count++];
    setting->name = name;
    setting->is_users = users != NULL;
    snprintf(setting->value, sizeof setting->value, "%s", users ? users : derived);
}

/* A leading "=" makes NCCL match whole names, and not their beginnings. */
static void list_ports(const struct fabric *fabric, char *list, size_t capacity) {
    list[0] = '\0';
    for (int32_t i = 0; i < fabric->count; i++) {
        size_t used = strlen(list);
        if (port_is_usable(&fabric->ports[i]))
            snprintf(list + used, capacity - used, "%c%s:%d", used ? ',' : '=',
                     fabric->ports[i].device, fabric->ports[i].number);
    }
}

void nccl_settings_derive(const struct nccl_site *site, struct nccl_settings *settings) {
    char ports[sizeof settings->items->value], interface[PORT_NAME_BYTES + 1] = "";
    const char *disabled = users_value("NCCL_IB_DISABLE");
    bool wants_rdma = !disabled || strtol(disabled, NULL, 0) == 0;
    list_ports(&site->fabric, ports, sizeof ports);
    if (site->interface[0] != '\0')
        snprintf(interface, sizeof interface, "=%s", site->interface);
    char prefix[16] = "";
    if (fabric_prefix_bits(&site->fabric) > 0)
        snprintf(prefix, sizeof prefix, "%d", fabric_prefix_bits(&site->fabric));
    /* Each cable leads to one neighbour. That is still so when a triangle has lost a node. */
    bool meshed = fabric_cables(&site->fabric) > 1 &&
                  (site->ranks > 2 || site->version >= NCCL_WITH_SUBNET_ROUTING);

    settings->count = 0;
    choose(settings, "NCCL_SOCKET_IFNAME", interface);
    choose(settings, "NCCL_IB_DISABLE", "");
    choose(settings, "NCCL_IB_HCA", wants_rdma ? ports : "");
    /* With a network named, NCCL fails where it would quietly have used TCP. */
    choose(settings, "NCCL_NET", wants_rdma && ports[0] != '\0' ? "IB" : "");
    /* Each channel's buffers come out of the reserve. */
    choose(settings, "NCCL_MAX_NCHANNELS",
           site->unified_memory && !users_value("NCCL_MIN_NCHANNELS") ? "8" : "");
    /* No gather uses GPU-initiated networking, whose set-up takes minutes when memory is short. */
    choose(settings, "NCCL_GIN_ENABLE", site->unified_memory ? "0" : "");
    choose(settings, "NCCL_CROSS_NIC", meshed ? "1" : "");
    choose(settings, "NCCL_IB_SUBNET_AWARE_ROUTING", meshed ? "1" : "");
    /* NCCL would take every subnet for a /24, and so confuse the cables of smaller ones. */
    choose(settings, "NCCL_IB_SUBNET_PREFIX_LEN", meshed ? prefix : "");
    /* A merged device could span two cables, which lead to different nodes. */
    choose(settings, "NCCL_IB_MERGE_NICS", meshed ? "0" : "");
    /* The other algorithms join nodes that are opposite in a ring of four. */
    choose(settings, "NCCL_ALGO", meshed ? "Ring" : "");
}

void nccl_settings_apply(const struct nccl_settings *settings) {
    if (has_applied)
        return;
    applied = *settings;
    has_applied = true;
    for (int32_t i = 0; i < settings->count; i++)
        setenv(settings->items[i].name, settings->items[i].value, 0);
}

bool nccl_settings_are_stale(const struct nccl_settings *settings) {
    bool same = settings->count == applied.count;
    for (int32_t i = 0; same && i < settings->count; i++)
        same = strcmp(settings->items[i].name, applied.items[i].name) == 0 &&
               strcmp(settings->items[i].value, applied.items[i].value) == 0;
    return has_applied && !same;
}
