#include <stdlib.h>
#include <string.h>

#include "coordinator/api/request_fields.h"

/* Dividing a logit by less could overflow. */
static const double LEAST_REPETITION_PENALTY = 0.01;

/* These would change the answer. Fields that are not known at all are ignored. */
static const struct unbuilt_field UNBUILT[] = {
    {"best_of", "[1]"},
    {"grammar", "[\"\"]"},
    {"allowed_token_ids", "[]"},
    {"bad_words", "[[]]"},
    {"use_beam_search", "[false]"},
    {"skip_special_tokens", "[true]"},
    {"include_stop_str_in_output", "[false]"},
    {"truncate_prompt_tokens", "[]"},
    {0},
};

static struct status read_stops(struct fields *body, const char *name, struct stop_strings *stops) {
    const json_t *given = field(body, name);
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (count > MAX_STOP_STRINGS)
        return status_error(STATUS_EXHAUSTED, "%s has more than %d strings", name,
                            MAX_STOP_STRINGS);
    for (size_t i = 0; i < count; i++) {
        const json_t *entry = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_string(entry))
            return status_error(STATUS_INVALID, "%s must be a string or an array of strings", name);
        size_t length = json_string_length(entry);
        if (length > MAX_STOP_BYTES)
            return status_error(STATUS_EXHAUSTED, "%s has a string of over %d bytes", name,
                                MAX_STOP_BYTES);
        if (length == 0)
            continue;
        struct stop_string *stop = &stops->items[stops->count++];
        memcpy(stop->bytes, json_string_value(entry), length);
        stop->length = length;
    }
    return status_ok();
}

static struct status read_length(struct fields *body, const char *name,
                                 struct sequence_params *params) {
    int64_t most = params->max_tokens, least = 0;
    TRY(field_integer(body, name, 0, INT32_MAX, &most));
    params->max_tokens = (int32_t)most;
    TRY(field_switch(body, "ignore_eos", &params->ignore_eos));
    TRY(field_integer(body, "min_tokens", 0, INT32_MAX, &least));
    params->min_tokens = (int32_t)least;
    if (most != TOKENS_UNSET && least > most && !params->ignore_eos)
        return status_error(STATUS_INVALID, "min_tokens is more than %s", name);
    return status_ok();
}

static struct status read_stop_tokens(struct fields *body, struct api_request *request) {
    const json_t *given = field(body, "stop_token_ids");
    if (given == NULL)
        return status_ok();
    if (json_array_size(given) > MAX_OWN_STOP_TOKENS)
        return status_error(STATUS_EXHAUSTED, "stop_token_ids has more than %d tokens",
                            MAX_OWN_STOP_TOKENS);
    struct token_list tokens = {0};
    struct status status = read_token_ids(request->model, "stop_token_ids", given, &tokens);
    for (int32_t i = 0; i < tokens.count; i++)
        request->params.stop_tokens[request->params.stop_token_count++] = tokens.ids[i];
    free(tokens.ids);
    return status;
}

static struct status read_biases(struct fields *object, void *context) {
    struct api_request *request = context;
    struct sequence_params *params = &request->params;
    if (json_object_size(object->object) > MAX_BIASED_TOKENS)
        return status_error(STATUS_EXHAUSTED, "it has more than %d tokens", MAX_BIASED_TOKENS);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object->object, key, value) {
        long id = strtol(key, NULL, 10);
        bool plain = key[0] != '\0' && key[strspn(key, "0123456789")] == '\0' &&
                     (key[0] != '0' || key[1] == '\0');
        if (!plain || id >= request->model->shape.vocabulary)
            return status_error(STATUS_INVALID, "'%.40s' is not a token id from 0 to %d", key,
                                request->model->shape.vocabulary - 1);
        double bias = 0;
        TRY(field_number(object, key, -MAX_BIAS, MAX_BIAS, &bias));
        params->biases[params->bias_count++] = (struct token_value){(int32_t)id, (float)bias};
    }
    return status_ok();
}

static struct status read_penalties(struct fields *body, struct sequence_params *params) {
    TRY(field_number(body, "presence_penalty", -MAX_PENALTY, MAX_PENALTY,
                     &params->presence_penalty));
    TRY(field_number(body, "frequency_penalty", -MAX_PENALTY, MAX_PENALTY,
                     &params->frequency_penalty));
    /* The second is llama.cpp's and Ollama's name, which chat clients pass on. */
    const char *name =
        field(body, "repeat_penalty") == NULL ? "repetition_penalty" : "repeat_penalty";
    return field_number(body, name, LEAST_REPETITION_PENALTY, MAX_PENALTY,
                        &params->repetition_penalty);
}

static struct status read_filters(struct fields *body, struct sequence_params *params) {
    int64_t top_k = 0;
    TRY(field_integer(body, "top_k", -1, INT32_MAX, &top_k));
    params->top_k = top_k > 0 ? (int32_t)top_k : 0;
    TRY(field_number(body, "temperature", 0, MAX_TEMPERATURE, &params->temperature));
    TRY(field_number(body, "top_p", 0, 1, &params->top_p));
    return field_number(body, "min_p", 0, 1, &params->min_p);
}

struct status read_alternatives(struct fields *body, const char *name,
                                struct api_request *request) {
    int64_t count = request->top_logprobs;
    TRY(field_integer(body, name, 0, MAX_ALTERNATIVES, &count));
    request->top_logprobs = (int32_t)count;
    request->logprobs = request->logprobs || count > 0;
    return status_ok();
}

struct status read_prompt_logprobs(struct fields *body, struct api_request *request) {
    int64_t count = 0;
    TRY(field_integer(body, "prompt_logprobs", 0, MAX_ALTERNATIVES, &count));
    request->prompt_logprobs = field(body, "prompt_logprobs") != NULL;
    request->prompt_alternatives = (int32_t)count;
    if (request->prompt_logprobs && request->stream)
        return status_error(STATUS_UNSUPPORTED, "prompt_logprobs cannot be streamed; on "
                                                "/v1/completions, echo with logprobs can");
    return status_ok();
}

struct status read_sampling(struct fields *body, const char *limit_name, const char *stop_name,
                            struct api_request *request) {
    struct sequence_params *params = &request->params;
    TRY(refuse_unbuilt(body, UNBUILT));
    TRY(field_switch(body, "stream", &request->stream));
    TRY(read_length(body, limit_name, params));
    int64_t seed = 0;
    TRY(field_integer(body, "seed", INT64_MIN, INT64_MAX, &seed));
    params->has_seed = field(body, "seed") != NULL;
    params->seed = (uint64_t)seed;
    bool cached = true;
    TRY(field_switch(body, "cache_prompt", &cached));
    params->bypass_cache = !cached;
    TRY(read_filters(body, params));
    TRY(read_penalties(body, params));
    TRY(with_object(body, "logit_bias", read_biases, request));
    TRY(read_stop_tokens(body, request));
    return read_stops(body, stop_name, &params->stops);
}

static struct status read_stream_options(struct fields *options, void *include_usage) {
    return field_switch(options, "include_usage", include_usage);
}

struct status read_choices_form(struct fields *body, struct api_request *request) {
    int64_t count = 1;
    TRY(field_integer(body, "n", 1, MAX_CHOICES, &count));
    request->choices_per_prompt = (int32_t)count;
    TRY(field_switch(body, "return_token_ids", &request->token_ids));
    return with_object(body, "stream_options", read_stream_options, &request->include_usage);
}
