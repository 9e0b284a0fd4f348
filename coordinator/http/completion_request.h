/* The body of POST /v1/completions. */
#ifndef COORDINATOR_HTTP_COMPLETION_REQUEST_H
#define COORDINATOR_HTTP_COMPLETION_REQUEST_H

#include "coordinator/engine/request.h"
#include "coordinator/http/fields.h"

/* What shapes the reply without changing its tokens. */
struct completion_form {
    bool stream, include_usage, echo, logprobs, token_ids;
};

/* The caller frees the prompt's ids, whatever the outcome. */
struct status read_completion_request(const struct model *model, struct fields *body,
                                      struct request *request, struct completion_form *form);

#endif
