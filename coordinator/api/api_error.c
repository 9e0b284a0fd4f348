#include "coordinator/api/api_error.h"

#include "coordinator/text/json/json_text.h"

static const char *error_type(enum error_shape shape, int status) {
    static const struct {
        int status;
        const char *types[2];
    } special[] = {
        {401, {"authentication_error", "authentication_error"}},
        {403, {"permission_error", "permission_error"}},
        {404, {"invalid_request_error", "not_found_error"}},
        {413, {"invalid_request_error", "request_too_large"}},
        {429, {"rate_limit_error", "rate_limit_error"}},
        {500, {"server_error", "api_error"}},
        {503, {"server_error", "overloaded_error"}},
    };
    for (size_t i = 0; i < sizeof special / sizeof *special; i++)
        if (special[i].status == status)
            return special[i].types[shape != ERROR_OPENAI];
    return "invalid_request_error";
}

void put_error(struct buffer *out, enum error_shape shape, const struct api_error *error) {
    put_json(out, shape == ERROR_OPENAI ? "{" : "{'type':'error',");
    put_json(out, "'error':{'message':%s,'type':%s", error->message,
             error_type(shape, error->status));
    if (shape != ERROR_ANTHROPIC)
        put_json(out, ",'param':%s,'code':%s", error->param, error->code);
    put_json(out, "}}");
}
