#include "coordinator/http/origins.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"

static const char SEPARATORS[] = ", ";

static bool drop_ending(struct buffer *text, const char *ending) {
    size_t length = strlen(ending);
    bool found =
        text->length > length && memcmp(text->bytes + text->length - length, ending, length) == 0;
    text->length -= found ? length : 0;
    return found;
}

/* Borrows the next entry as a browser would send it: without a last slash or a default port. */
static bool next_origin(const char **list, struct buffer *origin) {
    if (*list == NULL)
        return false;
    const char *start = *list + strspn(*list, SEPARATORS);
    *origin = (struct buffer){.bytes = (char *)start, .length = strcspn(start, SEPARATORS)};
    *list = start + origin->length;
    drop_ending(origin, "/");
    if (strncasecmp(start, "http:", strlen("http:")) == 0)
        drop_ending(origin, ":80");
    if (strncasecmp(start, "https:", strlen("https:")) == 0)
        drop_ending(origin, ":443");
    return origin->length > 0;
}

static bool is_origin(const struct buffer *text) {
    const char *mark = memmem(text->bytes, text->length, "://", strlen("://"));
    if (mark == NULL || mark == text->bytes)
        return false;
    const char *host = mark + strlen("://"), *end = text->bytes + text->length;
    return host < end && host + strcspn(host, "/?#*") >= end;
}

struct status check_origins(const char *list) {
    for (struct buffer origin; next_origin(&list, &origin);)
        if (!buffer_is(&origin, "*") && !is_origin(&origin))
            return status_error(STATUS_INVALID,
                                "--allow-origin: '%.*s' is neither * nor an origin such as "
                                "https://example.com:3000, which has no path",
                                (int)origin.length, origin.bytes);
    return status_ok();
}

bool allows_origin(const char *list, const char *origin) {
    for (struct buffer entry; next_origin(&list, &entry);)
        if (buffer_is(&entry, "*") ||
            (entry.length == strlen(origin) && strncasecmp(entry.bytes, origin, entry.length) == 0))
            return true;
    return false;
}

/* Returns what follows "http://" or "https://", or NULL. */
static const char *web_authority(const char *origin) {
    if (strncasecmp(origin, "http://", strlen("http://")) == 0)
        return origin + strlen("http://");
    if (strncasecmp(origin, "https://", strlen("https://")) == 0)
        return origin + strlen("https://");
    return NULL;
}

bool is_web_origin(const char *origin) {
    return web_authority(origin) != NULL || strcmp(origin, "null") == 0;
}

bool is_loopback(const char *name) {
    struct in_addr ipv4;
    struct in6_addr ipv6;
    if (inet_pton(AF_INET, name, &ipv4) == 1)
        return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, name, &ipv6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&ipv6);
    return strcasecmp(name, "localhost") == 0;
}

bool is_own_origin(const char *origin, const char *host, bool on_loopback) {
    const char *authority = web_authority(origin);
    if (authority == NULL || strcasecmp(authority, host) != 0)
        return false;
    bool bracketed = *host == '[';
    char name[INET6_ADDRSTRLEN];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + bracketed, bracketed ? "]" : ":"),
             host + bracketed);
    return !on_loopback || is_loopback(name);
}
