/* A browser lets a web page call the API only if the server names the page's origin (CORS). */
#ifndef COORDINATOR_HTTP_ORIGINS_H
#define COORDINATOR_HTTP_ORIGINS_H

#include "base/status.h"

/* `list` is as --allow-origin takes it, or NULL for none. */
struct status check_origins(const char *list);
bool allows_origin(const char *list, const char *origin);

/* Whether a page on the web would send this Origin. Desktop programs have schemes of their own. */
bool is_web_origin(const char *origin);

/* Whether the page came from this server, which the request calls `host`. Any site can point its
 * own name at 127.0.0.1, so a server on loopback owns only the pages with a loopback name. */
bool is_own_origin(const char *origin, const char *host, bool on_loopback);

/* `name` is a host's name or address, without brackets or a port. */
bool is_loopback(const char *name);

#endif
