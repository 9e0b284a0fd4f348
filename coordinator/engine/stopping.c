#include "coordinator/engine/stopping.h"

#include <string.h>

/* A reply ends by handing the turn to the user or a tool, so those two roles are stop tokens. */
static const char *const BANNED_ROLES[] = {"<|assistant|>", "<|system|>"};

enum { BANNED_ROLE_COUNT = sizeof BANNED_ROLES / sizeof *BANNED_ROLES };
_Static_assert(MAX_BIASED_TOKENS + BANNED_ROLE_COUNT + MAX_STOP_TOKENS + MAX_OWN_STOP_TOKENS <=
                   MAX_BIASES,
               "every bias fits in a plan");

static bool is_listed(int32_t token, const int32_t *tokens, int32_t count) {
    for (int32_t i = 0; i < count; i++)
        if (tokens[i] == token)
            return true;
    return false;
}

/* Returns how many of the model's stop tokens end this reply. A chat's reply ends with its turn,
 * whatever the checkpoint lists, and a grammar may end a reply with any of them. */
static int32_t count_model_stops(const struct model *model, const struct sequence_params *params) {
    if (params->ignore_eos)
        return 0;
    return params->bans_roles || params->grammar != NULL ? model->turn_end_count
                                                         : model->stop_token_count;
}

bool is_stop_token(const struct model *model, const struct sequence_params *params, int32_t token) {
    return is_listed(token, params->stop_tokens, params->stop_token_count) ||
           is_listed(token, model->stop_tokens, count_model_stops(model, params));
}

int32_t list_biases(const struct model *model, const struct sequence_params *params,
                    struct token_value biases[MAX_BIASES]) {
    int32_t count = params->bias_count;
    memcpy(biases, params->biases, (size_t)count * sizeof *biases);
    for (int32_t i = 0; params->bans_roles && i < BANNED_ROLE_COUNT; i++) {
        int32_t role = tokenizer_find(model->tokenizer, BANNED_ROLES[i]);
        if (role != TOKEN_NONE)
            biases[count++] = (struct token_value){role, BIAS_BANNED};
    }
    if (params->min_tokens == 0)
        return count;
    for (int32_t i = 0; i < params->stop_token_count; i++)
        biases[count++] = (struct token_value){params->stop_tokens[i], BIAS_HELD_BACK};
    for (int32_t i = 0; i < count_model_stops(model, params); i++)
        biases[count++] = (struct token_value){model->stop_tokens[i], BIAS_HELD_BACK};
    return count;
}
