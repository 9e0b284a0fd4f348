/* This file reads the body of POST /v1/completions. */
#include "coordinator/api/request_fields.h"

enum { MAX_ECHOED_TOKENS = 1 << 21 };

static const struct unbuilt_field UNBUILT[] = {{"suffix", "[\"\"]"}, {0}};

static struct status read_prompt(const struct model *model, struct fields *body,
                                 struct token_list *tokens) {
    const json_t *prompt = field(body, "prompt");
    const json_t *first = json_array_get(prompt, 0);
    if (json_is_string(first) || json_is_array(first)) {
        if (json_array_size(prompt) > 1)
            return status_error(STATUS_UNSUPPORTED,
                                "prompt holds several prompts; send one a request");
        prompt = first;
    }
    if (json_is_array(prompt))
        TRY(read_token_ids(model, "prompt", prompt, tokens));
    else if (json_is_string(prompt))
        TRY(read_text_tokens(model, "prompt", prompt, tokens));
    else
        return status_error(STATUS_INVALID, "prompt must be a string or an array of token ids");
    if (tokens->count == 0)
        return status_error(STATUS_INVALID, "prompt is empty");
    return status_ok();
}

struct status read_completions_request(struct fields *body, struct api_request *request) {
    struct sequence_params *params = &request->params;
    TRY(refuse_unbuilt(body, UNBUILT));
    TRY(read_sampling(body, "max_tokens", "stop", request));
    TRY(read_choices_form(body, request));
    request->logprobs = field(body, "logprobs") != NULL;
    TRY(read_alternatives(body, "logprobs", request));
    TRY(read_alternatives(body, "top_logprobs", request));
    TRY(read_prompt(request->model, body, &params->prompt));
    TRY(field_switch(body, "echo", &request->echo));
    if (request->echo && (int64_t)request->choice_count * params->prompt.count > MAX_ECHOED_TOKENS)
        return status_error(STATUS_EXHAUSTED, "echo would repeat more than %d tokens in all",
                            MAX_ECHOED_TOKENS);
    params->score_prompt = request->echo && request->logprobs;
    return status_ok();
}
