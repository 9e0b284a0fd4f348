#ifndef COORDINATOR_API_API_ERROR_H
#define COORDINATOR_API_API_ERROR_H

#include "base/buffer.h"

struct api_error {
    int status; /* HTTP's */
    const char *message;
    const char *code, *param; /* may be NULL */
};

/* ERROR_EITHER has the fields of both, for a request whose route is not known. */
enum error_shape { ERROR_OPENAI, ERROR_ANTHROPIC, ERROR_EITHER };

void put_error(struct buffer *out, enum error_shape shape, const struct api_error *error);

#endif
