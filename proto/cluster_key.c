#include "proto/cluster_key.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

static struct status check_curve(void) {
    if (!zmq_has("curve"))
        return status_error(STATUS_UNSUPPORTED, "this libzmq was built without CURVE");
    return status_ok();
}

struct status cluster_key_create(const char *path) {
    TRY(check_curve());
    struct cluster_key key;
    INVARIANT(zmq_curve_keypair(key.public, key.secret) == 0);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    bool written = file >= 0 && dprintf(file, "%s\n", key.secret) == KEY_TEXT_BYTES;
    if (file < 0 || close(file) != 0 || !written)
        return status_error(STATUS_IO, "cannot create %s: %s", path, strerror(errno));
    return status_ok();
}

/* An endpoint that is not TCP at all is left for the socket to refuse. */
static bool leaves_this_host(const char *endpoint) {
    char host[INET6_ADDRSTRLEN] = "";
    if (strncmp(endpoint, "tcp://", 6) != 0 || strncmp(endpoint + 6, "[::1]:", 6) == 0)
        return false;
    sscanf(endpoint + 6, "%45[^:]", host);
    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
    return strcmp(host, "localhost") != 0;
}

struct status cluster_key_read(const char *path, const char *endpoint, struct cluster_key *key) {
    *key = (struct cluster_key){0};
    if (path == NULL && leaves_this_host(endpoint))
        return status_error(
            STATUS_INVALID,
            "%s is not on loopback, so it needs --key FILE; make one with `lockstep "
            "keygen FILE` and copy it to every node",
            endpoint);
    if (path == NULL)
        return status_ok();
    TRY(check_curve());
    FILE *file = fopen(path, "r");
    if (file == NULL)
        return status_error(STATUS_IO, "--key: cannot read %s: %s", path, strerror(errno));
    char extra;
    bool whole = fscanf(file, "%40s %c", key->secret, &extra) == 1;
    fclose(file);
    if (!whole || strlen(key->secret) != KEY_TEXT_BYTES - 1 ||
        zmq_curve_public(key->public, key->secret) != 0)
        return status_error(STATUS_INVALID, "--key: %s is not a key from `lockstep keygen`", path);
    return status_ok();
}
