#include "proto/cluster_key.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "base/output.h"
#include "base/trim.h"

enum { MAX_KEY_FILE_BYTES = 4096 };

static struct status check_curve(void) {
    if (!zmq_has("curve"))
        return status_error(STATUS_UNSUPPORTED, "this libzmq was built without CURVE");
    return status_ok();
}

struct status cluster_key_create(const char *path) {
    TRY(check_curve());
    struct cluster_key key;
    INVARIANT(zmq_curve_keypair(key.public, key.secret) == 0);
    char line[KEY_TEXT_BYTES + 1];
    snprintf(line, sizeof line, "%s\n", key.secret);
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    return write_whole_file(file, path, line, strlen(line));
}

static struct status parse_key(char *text, size_t length, struct cluster_key *key) {
    if (strlen(text) != length)
        return status_error(STATUS_INVALID, "it is binary or UTF-16; save it as UTF-8");
    const char *secret = trim(text);
    if (secret[0] == '\0')
        return status_error(STATUS_INVALID, "it is empty");
    if (strlen(secret) != KEY_TEXT_BYTES - 1)
        return status_error(STATUS_INVALID, "it is too %s: a key is one line of %d characters",
                            strlen(secret) < KEY_TEXT_BYTES ? "short" : "long", KEY_TEXT_BYTES - 1);
    memcpy(key->secret, secret, KEY_TEXT_BYTES);
    if (zmq_curve_public(key->public, key->secret) != 0)
        return status_error(STATUS_INVALID, "its characters have been changed; copy it again");
    return status_ok();
}

static struct status read_key_file(const char *path, struct cluster_key *key) {
    FILE *file = fopen(path, "re");
    if (file == NULL)
        return status_error(STATUS_IO, "cannot read %s: %s", path, strerror(errno));
    char text[MAX_KEY_FILE_BYTES + 1] = "";
    size_t length = fread(text, 1, MAX_KEY_FILE_BYTES, file);
    int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error != 0)
        return status_error(STATUS_IO, "cannot read %s: %s", path, strerror(error));
    return status_within(parse_key(text, length, key), "%s is not a key from `lockstep keygen`",
                         path);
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
    return status_within(read_key_file(path, key), "--key");
}
