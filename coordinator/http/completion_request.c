#include "coordinator/http/completion_request.h"

#include <string.h>

/* These would change the answer. Fields that are not known at all are ignored. */
static const struct unbuilt_field UNBUILT[] = {
    {"n", "[1]"},
    {"best_of", "[1]"},
    {"suffix", "[\"\"]"},
    {"frequency_penalty", "[0]"},
    {"presence_penalty", "[0]"},
    {"repetition_penalty", "[1]"},
    {"logit_bias", "[{}]"},
    {"top_k", "[0, -1]"},
    {"min_p", "[0]"},
    {"min_tokens", "[0]"},
    {"top_logprobs", "[0]"},
    {"prompt_logprobs", "[]"},
    {"response_format", "[{\"type\": \"text\"}]"},
    {"structured_outputs", "[]"},
    {"stop_token_ids", "[[]]"},
    {"allowed_token_ids", "[]"},
    {"bad_words", "[[]]"},
    {"use_beam_search", "[false]"},
    {"skip_special_tokens", "[true]"},
    {"include_stop_str_in_output", "[false]"},
    {"truncate_prompt_tokens", "[]"},
    {0},
};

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

static struct status read_stops(struct fields *body, struct stop_strings *stops) {
    const json_t *given = field(body, "stop");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (count > MAX_STOP_STRINGS)
        return status_error(STATUS_EXHAUSTED, "stop has more than %d strings", MAX_STOP_STRINGS);
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_string(entry))
            return status_error(STATUS_INVALID, "stop must be a string or an array of strings");
        size_t length = json_string_length(entry);
        if (length > MAX_STOP_BYTES)
            return status_error(STATUS_EXHAUSTED, "a stop string is over %d bytes", MAX_STOP_BYTES);
        if (length == 0)
            continue;
        struct stop_string *stop = &stops->items[stops->count++];
        memcpy(stop->bytes, json_string_value(entry), length);
        stop->length = length;
    }
    return status_ok();
}

static struct status read_sampling(struct fields *body, struct request *request) {
    int64_t max_tokens = TOKENS_UNSET, seed = 0;
    TRY(field_integer(body, "max_tokens", 0, INT32_MAX, &max_tokens));
    TRY(field_integer(body, "seed", INT64_MIN, INT64_MAX, &seed));
    request->max_tokens = (int32_t)max_tokens;
    request->has_seed = field(body, "seed") != NULL;
    request->seed = (uint64_t)seed;
    TRY(field_number(body, "temperature", 0, MAX_TEMPERATURE, &request->temperature));
    TRY(field_number(body, "top_p", 0, 1, &request->top_p));
    TRY(field_switch(body, "ignore_eos", &request->ignore_eos));
    return read_stops(body, &request->stops);
}

static struct status read_form(struct fields *body, struct completion_form *form) {
    TRY(field_switch(body, "stream", &form->stream));
    TRY(field_switch(body, "echo", &form->echo));
    TRY(field_switch(body, "return_token_ids", &form->token_ids));
    int64_t alternatives = -1;
    TRY(field_integer(body, "logprobs", 0, 1, &alternatives));
    form->logprobs = alternatives >= 0;

    struct fields options = {.object = field(body, "stream_options")};
    if (options.object != NULL && !json_is_object(options.object))
        return status_error(STATUS_INVALID, "stream_options must be an object");
    return status_within(field_switch(&options, "include_usage", &form->include_usage),
                         "stream_options");
}

struct status read_completion_request(const struct model *model, struct fields *body,
                                      struct request *request, struct completion_form *form) {
    *request = (struct request){.temperature = model->temperature, .top_p = model->top_p};
    *form = (struct completion_form){0};
    TRY(refuse_unbuilt(body, UNBUILT));
    TRY(read_sampling(body, request));
    TRY(read_form(body, form));
    request->score_prompt = form->echo && form->logprobs;
    return read_prompt(model, body, &request->prompt);
}
