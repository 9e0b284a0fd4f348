#include "coordinator/ops/eval/layout_check.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "coordinator/text/json/json_text.h"

/* Long steps are measured by the passage. Their sizes are odd, so that they end inside the delta
 * rule's chunks and the indexer's pools, and leave the ranks unequal shares. */
enum { ROWS_ALL = -1, ROWS_HALF = -2, ROWS_THIRD = -3 };

/* A third is cut to this, which keeps it under the default threshold of overlap. */
enum { MOST_THIRD_ROWS = DEFAULT_OVERLAP_ROWS / 2 };

/* Short steps are slow, so they read only a stretch at one end of the passage. */
struct layout_kind {
    int32_t rows;
    bool sequence_parallel, overlaps;
    enum index_split index_split;
    int32_t first_tokens, last_tokens; /* With both 0, the layout reads the whole passage. */
};

static const struct layout_kind KINDS[MAX_LAYOUTS] = {
    {ROWS_ALL, .sequence_parallel = true, .overlaps = true},
    {ROWS_HALF, .overlaps = true, .index_split = INDEX_SPLIT_ROWS},
    {ROWS_THIRD, .sequence_parallel = true, .index_split = INDEX_SPLIT_ROWS},
    {ROWS_THIRD, .index_split = INDEX_SPLIT_NONE},
    {50, .index_split = INDEX_SPLIT_ROWS, .last_tokens = 300},
    {29, .index_split = INDEX_SPLIT_POOLS, .last_tokens = 290},
    {8, .last_tokens = 64},
    {3, .first_tokens = 48},
    {1, .index_split = INDEX_SPLIT_POOLS, .last_tokens = 32},
};

int32_t default_check_tokens(const struct model_shape *shape) {
    return 2 * shape->index_topk + PAGE_TOKENS;
}

static bool has_overlap(const struct engine_config *config) {
    return config->overlap_from != SPLIT_NEVER && config->overlap_from <= config->chunk;
}

void bring_overlap_within(int32_t tokens, struct engine_config *config) {
    if (has_overlap(config) && config->overlap_from > tokens)
        config->overlap_from = MAX(tokens / 2, 1);
}

/* The check leaves out what the user has turned off, and what one rank has no use for. */
static bool is_possible(const struct layout_kind *kind, const struct engine_config *config) {
    if (kind->overlaps && (config->ranks == 1 || !has_overlap(config)))
        return false;
    return !kind->sequence_parallel ||
           (config->ranks > 1 && config->sequence_parallel_from != SPLIT_NEVER);
}

static enum index_split split_for(const struct layout_kind *kind,
                                  const struct engine_config *config, bool whole_attention) {
    int32_t from =
        kind->index_split == INDEX_SPLIT_ROWS ? config->split_rows_from : config->split_pools_from;
    if (config->ranks == 1 || from == SPLIT_NEVER || (kind->sequence_parallel && whole_attention))
        return INDEX_SPLIT_NONE;
    return kind->index_split;
}

static int32_t rows_for(const struct layout_kind *kind, const struct engine_config *config,
                        int32_t length) {
    switch (kind->rows) {
    case ROWS_ALL:
        return length;
    case ROWS_HALF:
        return MAX(length / 2, config->overlap_from) | 1;
    case ROWS_THIRD:
        return MIN(length / 3, MOST_THIRD_ROWS) | 1;
    default:
        return kind->rows;
    }
}

static struct layout_trial plan_trial(const struct layout_kind *kind,
                                      const struct engine_config *config, bool whole_attention,
                                      int32_t length) {
    return (struct layout_trial){
        .layout = {.from = kind->last_tokens > 0 ? MAX(length - kind->last_tokens, 0) : 0,
                   .rows = MIN(rows_for(kind, config, length), MIN(config->chunk, length)),
                   .sequence_parallel = kind->sequence_parallel,
                   .index_split = split_for(kind, config, whole_attention)},
        .overlaps = kind->overlaps,
        .end = kind->first_tokens > 0 ? MIN(kind->first_tokens, length) : length};
}

static bool has_run(const struct layout_trial *trial) {
    const struct step_counts *steps = &trial->steps;
    return steps->split[trial->layout.index_split] > 0 &&
           (steps->sequence_parallel > 0 || !trial->layout.sequence_parallel) &&
           (steps->overlapped > 0 || !trial->overlaps);
}

static void judge(struct layout_trial *trial, const struct token_score *expected,
                  const struct token_score *scores, int32_t count) {
    trial->first_difference = first_difference(expected, scores, count);
    if (trial->first_difference == NO_DIFFERENCE) {
        trial->verdict = has_run(trial) ? LAYOUT_SAME : LAYOUT_NOT_RUN;
        return;
    }
    trial->verdict = LAYOUT_DIFFERENT;
    trial->expected = expected[trial->first_difference];
    trial->found = scores[trial->first_difference];
}

static struct status run_trial(struct driver *driver, const struct passage *passage,
                               const struct token_score *expected, struct layout_trial *trial) {
    struct slice window = {0, trial->end - lead_tokens(passage)};
    struct token_score *scores = allocate((size_t)window.count, sizeof *scores);
    struct status status =
        driver_score_in_layout(driver, passage, window, trial->layout, scores, &trial->steps);
    if (!failed(status))
        judge(trial, expected, scores, window.count);
    free(scores);
    return status_within(status, "%s", name_layout(trial).text);
}

struct status layout_check_run(struct driver *driver, const struct engine_config *config,
                               const struct token_score *expected, struct layout_check *check) {
    bool whole_attention = engine_report(driver->own.engine).group->memory.whole_attention;
    int32_t planned = 0;
    for (const struct layout_kind *kind = KINDS; kind < KINDS + MAX_LAYOUTS; kind++)
        if (is_possible(kind, config))
            check->trials[planned++] =
                plan_trial(kind, config, whole_attention, check->passage.tokens.count);
    for (; check->count < planned; check->count++) {
        struct layout_trial *trial = &check->trials[check->count];
        log_line("checking layout %d of %d: %s", check->count + 1, planned,
                 name_layout(trial).text);
        TRY(run_trial(driver, &check->passage, expected, trial));
    }
    return status_ok();
}

static struct status describe_difference(const struct layout_trial *trial,
                                         const struct passage *passage, const struct model *model) {
    int32_t index = trial->first_difference;
    struct token token = model_token(model, passage->tokens.ids[lead_tokens(passage) + index]);
    struct buffer spelling = {0};
    put_string(&spelling, token.bytes, token.length);
    struct status status = status_error(
        STATUS_ABORTED,
        "one answer does not hold: in %s, the scores first differ at token %d, %.*s: its "
        "log-probability is %.9g, and was %.9g in the usual steps%s",
        name_layout(trial).text, token_number(passage, index), (int)spelling.length, spelling.bytes,
        trial->found.logprob, trial->expected.logprob,
        trial->found.logprob == trial->expected.logprob ? ", but the likeliest tokens' differ"
                                                        : "");
    buffer_free(&spelling);
    return status;
}

struct status layout_check_outcome(const struct layout_check *check, const struct model *model) {
    for (int32_t i = 0; i < check->count; i++)
        if (check->trials[i].verdict == LAYOUT_DIFFERENT)
            return describe_difference(&check->trials[i], &check->passage, model);
    return status_ok();
}

struct layout_name name_layout(const struct layout_trial *trial) {
    static const char *const splits[] = {[INDEX_SPLIT_NONE] = "",
                                         [INDEX_SPLIT_ROWS] = ", indexer split by rows",
                                         [INDEX_SPLIT_POOLS] = ", indexer split by pools"};
    const struct forced_layout *layout = &trial->layout;
    struct layout_name name;
    snprintf(name.text, sizeof name.text, "steps of %d row%s%s%s%s", layout->rows,
             layout->rows == 1 ? "" : "s", layout->sequence_parallel ? ", sequence parallel" : "",
             trial->overlaps ? ", overlapped" : "", splits[layout->index_split]);
    return name;
}

const char *layout_verdict_name(enum layout_verdict verdict) {
    static const char *const names[] = {
        [LAYOUT_SAME] = "same", [LAYOUT_DIFFERENT] = "different", [LAYOUT_NOT_RUN] = "not run"};
    return names[verdict];
}
