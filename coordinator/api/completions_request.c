/* This file reads the body of POST /v1/completions. */
#include <stdio.h>

#include "coordinator/api/request_fields.h"

static const struct unbuilt_field UNBUILT[] = {{"suffix", "[\"\"]"}, {0}};

static struct status read_prompt(const struct model *model, const char *name, const json_t *prompt,
                                 struct token_list *tokens) {
    if (json_is_array(prompt))
        TRY(read_token_ids(model, name, prompt, tokens));
    else if (json_is_string(prompt))
        TRY(read_text_tokens(model, name, prompt, tokens));
    else
        return status_error(STATUS_INVALID, "%s must be a string or an array of token ids", name);
    if (tokens->count == 0 && !tokens->cut)
        return status_error(STATUS_INVALID, "%s is empty", name);
    return status_ok();
}

static struct status read_prompts(struct fields *body, struct api_request *request) {
    const json_t *given = field(body, "prompt"), *first = json_array_get(given, 0);
    if (!json_is_string(first) && !json_is_array(first))
        return read_prompt(request->model, "prompt", given, &request->prompts[0]);
    if (json_array_size(given) * (size_t)request->choices_per_prompt > MAX_CHOICES)
        return status_error(STATUS_EXHAUSTED,
                            "prompt holds too many prompts: with n of each, a "
                            "request may have %d choices",
                            MAX_CHOICES);
    request->prompt_count = (int32_t)json_array_size(given);
    for (int32_t i = 0; i < request->prompt_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "prompt[%d]", i);
        TRY(read_prompt(request->model, name, json_array_get(given, (size_t)i),
                        &request->prompts[i]));
    }
    return status_ok();
}

struct status read_completions_request(struct fields *body, struct api_request *request) {
    TRY(refuse_unbuilt(body, UNBUILT));
    TRY(read_sampling(body, "max_tokens", "stop", request));
    TRY(read_choices_form(body, request));
    request->logprobs = field(body, "logprobs") != NULL;
    TRY(read_alternatives(body, "logprobs", request));
    TRY(read_alternatives(body, "top_logprobs", request));
    TRY(read_prompt_logprobs(body, request));
    TRY(read_prompts(body, request));
    return field_switch(body, "echo", &request->echo);
}
