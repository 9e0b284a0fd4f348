#include "worker/transport/local_address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Connecting a datagram socket only chooses the route. */
static struct status source_of_route(const struct addrinfo *target, struct sockaddr_in *source) {
    int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    socklen_t length = sizeof *source;
    struct status status = status_ok();
    if (probe < 0 || connect(probe, target->ai_addr, target->ai_addrlen) != 0 ||
        getsockname(probe, (struct sockaddr *)source, &length) != 0)
        status = status_error(STATUS_IO, "%s", strerror(errno));
    if (probe >= 0)
        close(probe);
    return status;
}

struct status local_address_towards(const char *endpoint, char address[LOCAL_ADDRESS_BYTES]) {
    char host[256], port[8];
    struct sockaddr_in source = {.sin_addr = {htonl(INADDR_LOOPBACK)}};
    if (sscanf(endpoint, "tcp://%255[^:]:%7s", host, port) == 2) {
        struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_DGRAM}, *target = NULL;
        int error = getaddrinfo(host, port, &hints, &target);
        if (error != 0)
            return status_error(STATUS_IO, "cannot resolve %s: %s", host, gai_strerror(error));
        struct status status = source_of_route(target, &source);
        freeaddrinfo(target);
        TRY(status_within(status, "no route to %s", host));
    }
    inet_ntop(AF_INET, &source.sin_addr, address, LOCAL_ADDRESS_BYTES);
    return status_ok();
}

static uint32_t ipv4_of(const struct sockaddr *address) {
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
}

void find_local_interface(uint32_t address, struct local_interface *found) {
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all) != 0)
        return;
    for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
        if (!one->ifa_addr || one->ifa_addr->sa_family != AF_INET ||
            ipv4_of(one->ifa_addr) != address)
            continue;
        snprintf(found->name, sizeof found->name, "%s", one->ifa_name);
        found->prefix_bits = __builtin_popcount(ipv4_of(one->ifa_netmask));
    }
    freeifaddrs(all);
}
