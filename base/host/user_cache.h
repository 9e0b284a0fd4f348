/* Small records of what was measured or checked are kept between starts, in
 * $XDG_CACHE_HOME/lockstep or ~/.cache/lockstep. Losing one costs only the time to make it again.
 */
#ifndef BASE_HOST_USER_CACHE_H
#define BASE_HOST_USER_CACHE_H

#include <linux/limits.h>
#include <stddef.h>

#include "base/status.h"

/* Gives the path of the record `name`, which need not exist. */
struct status user_cache_path(const char *name, char path[PATH_MAX]);

/* Replaces the record in one step, so that a reader finds the old one or the new one. */
struct status user_cache_write(const char *name, const void *bytes, size_t length);

#endif
