/* A browser lets a web page call the API only if the server names the page's origin (CORS). */
#ifndef COORDINATOR_HTTP_ORIGINS_H
#define COORDINATOR_HTTP_ORIGINS_H

#include "base/status.h"

/* `list` is as --allow-origin takes it, or NULL for none. */
struct status check_origins(const char *list);
bool allows_origin(const char *list, const char *origin);

#endif
