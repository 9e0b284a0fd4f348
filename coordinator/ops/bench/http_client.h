/* Calls a Lockstep server, one request at a time. */
#ifndef COORDINATOR_OPS_BENCH_HTTP_CLIENT_H
#define COORDINATOR_OPS_BENCH_HTTP_CLIENT_H

#include "base/buffer.h"
#include "coordinator/ops/bench/target.h"

enum { URL_PART_BYTES = 256 };

struct server_address {
    const char *url;                /* as it was given */
    char authority[URL_PART_BYTES]; /* for the Host header */
    char host[URL_PART_BYTES];      /* An IPv6 address has no brackets here. */
    char prefix[URL_PART_BYTES];    /* A proxy may have this before every route. */
    uint16_t port;
};

/* Takes http://HOST[:PORT][/PREFIX], which may end in the /v1 that clients are given. The address
 * borrows `url`. */
struct status server_address_parse(const char *url, struct server_address *address);

struct http_client {
    struct bench_loop loop;
    struct server_address address;
    const char *api_key; /* or NULL */
};

struct http_call {
    const char *path;
    const struct buffer *body; /* The call is a POST of this JSON, or with NULL, a GET. */
    /* Unless this is NULL, it takes each line of a good reply as that comes, without its newline.
     * A failure ends the call. */
    struct status (*take_line)(void *context, const char *line, size_t length);
    void *context;
    struct buffer reply; /* This has what take_line() did not take. The caller frees it. */
};

/* Fails unless the status is 200: with STATUS_INVALID if it is 400, and else with STATUS_IO. */
struct status http_client_call(const struct http_client *client, struct http_call *call);

#endif
