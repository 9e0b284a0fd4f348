#include "coordinator/ops/bench/prompts.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/random.h>

#include "base/alloc.h"

/* Drafts fare differently on prose, code and arithmetic, so the questions mix them. */
static const char *const QUESTIONS[] = {
    "Explain in detail how a refrigerator works, and why it cannot cool a closed kitchen.",
    "Write a Python module with an LRU cache whose entries expire, and unit tests for it.",
    "Tell a long story about a lighthouse keeper who finds a map inside a bottle.",
    "Prove that there are infinitely many primes of the form 4n + 3, step by step.",
    "Write a C function that parses a CSV line with quoted fields, and explain each case.",
    "Compare three ways to heat a house in a cold climate, with their costs and drawbacks.",
    "Design the SQL tables of a lending library, and write queries for overdue books.",
    "Plan a week of walking in the mountains for a family, with a packing list.",
};

enum {
    QUESTION_COUNT = sizeof QUESTIONS / sizeof *QUESTIONS,
    RANDOM_QUESTION_TOKENS = 24, /* The real tokenizer makes about this many of a question. */
};

struct token_list draw_prompt(const struct prompts *prompts, int32_t tokens) {
    unsigned short state[3];
    INVARIANT(getrandom(state, sizeof state, 0) == sizeof state);
    struct token_list prompt = {0};
    for (int32_t i = 0; i < tokens; i++)
        token_list_append(&prompt, (int32_t)(nrand48(state) % prompts->ordinary_ids));
    return prompt;
}

/* A server does not tell the size of its vocabulary. Markers come after all the tokens of text, so
 * the largest id of some text is a safe bound, and covers much of the vocabulary. */
static struct status find_ordinary_ids(struct bench_target *target, struct prompts *prompts) {
    for (int32_t i = 0; i < QUESTION_COUNT; i++) {
        struct token_list tokens = {0};
        struct status status = target->encode(target, QUESTIONS[i], TEXT_PLAIN, &tokens);
        for (int32_t at = 0; at < tokens.count; at++)
            prompts->ordinary_ids =
                MAX(prompts->ordinary_ids, MIN(tokens.ids[at], MAX_VOCABULARY - 1) + 1);
        free(tokens.ids);
        TRY(status);
    }
    return status_ok();
}

/* Streams that had the same question would pick the same experts, and so read fewer weights. */
static struct status encode_question(struct bench_target *target, int32_t stream,
                                     struct token_list *tokens) {
    char text[256];
    snprintf(text, sizeof text, "%d. %s", stream + 1, QUESTIONS[stream % QUESTION_COUNT]);
    return target->encode(target, text, TEXT_QUESTION, tokens);
}

struct status prompts_make(struct bench_target *target, int32_t streams, struct prompts *prompts) {
    bool has_tokenizer = target->encode != NULL;
    *prompts = (struct prompts){.ordinary_ids = has_tokenizer ? 1 : target->subject.vocabulary};
    if (has_tokenizer)
        TRY(find_ordinary_ids(target, prompts));
    for (int32_t stream = 0; stream < streams; stream++) {
        struct token_list *question = &prompts->questions[stream];
        if (has_tokenizer)
            TRY(encode_question(target, stream, question));
        else
            *question = draw_prompt(prompts, RANDOM_QUESTION_TOKENS);
        prompts->longest_question = MAX(prompts->longest_question, question->count);
    }
    return status_ok();
}

void prompts_free(struct prompts *prompts) {
    for (int32_t stream = 0; stream < MAX_STREAMS; stream++)
        free(prompts->questions[stream].ids);
}
