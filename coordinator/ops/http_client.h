/* Calls a Lockstep server, one request at a time. */
#ifndef COORDINATOR_OPS_HTTP_CLIENT_H
#define COORDINATOR_OPS_HTTP_CLIENT_H

#include <event2/http.h>

#include "base/buffer.h"
#include "coordinator/ops/command_loop.h"

enum { URL_PART_BYTES = 256, HTTP_UNAUTHORIZED = 401 };

struct server_address {
    const char *url;             /* Messages call the server this. */
    char host[URL_PART_BYTES];   /* An IPv6 address has no brackets here. */
    char prefix[URL_PART_BYTES]; /* A proxy may have this before every route. */
    uint16_t port;
};

/* Takes http://HOST[:PORT][/PREFIX], which may end in the /v1 that clients are given. The address
 * borrows `url`. */
struct status server_address_parse(const char *url, struct server_address *address);

struct http_client {
    struct command_loop loop;
    struct server_address address;
    const char *api_key; /* or NULL */
    double patience_s;   /* A reply has this long to come, or if it is streamed, each piece. */
};

struct http_call {
    const char *path;
    const struct buffer *body; /* The call is a POST of this JSON, or with NULL, a GET. */
    /* Unless this is NULL, the reply is streamed: if its status is 200, this takes each line as
     * that comes, without its newline. A failure ends the call. */
    struct status (*take_line)(void *context, const char *line, size_t length);
    void *context;

    int code;            /* This is the reply's status, or 0 if none came. */
    bool timed_out;      /* The client's patience ran out. */
    struct buffer reply; /* This has what take_line() did not take. The caller frees it. */
};

/* Fails unless a whole reply came, of whatever status. */
struct status http_client_call(const struct http_client *client, struct http_call *call);

#endif
