#include <math.h>

#include "coordinator/ops/eval/report.h"
#include "coordinator/text/json/json_text.h"

/* Appends a field after a comma. JSON has no infinity, which a broken model's perplexity may be. */
static void put_figure(struct buffer *out, const char *name, double value) {
    put_json(out, ", %s: ", name);
    if (isfinite(value))
        buffer_printf(out, "%#.17g", value);
    else
        buffer_append_text(out, "null");
}

static void put_truth(struct buffer *out, const char *name, bool value) {
    put_json(out, value ? ", %s: true" : ", %s: false", name);
}

static void put_first_difference(struct buffer *out, const struct passage *passage, int32_t index) {
    if (index == NO_DIFFERENCE)
        put_json(out, ", 'first_difference': null");
    else
        put_json(out, ", 'first_difference': %d", token_number(passage, index));
}

static void put_origin(struct buffer *out, const struct run_origin *origin) {
    put_json(out, "'version': %s, 'commit': %s, 'model': %s, 'device': %s, 'ranks': %d",
             origin->version, origin->commit, origin->model, origin->device, origin->ranks);
    put_json(out, ", 'precision': {'dense': %s, 'kv_cache': %s, 'activations': %s}", origin->dense,
             origin->kv_cache, origin->activations);
}

static void put_perplexity(struct buffer *out, const struct evaluation *evaluation) {
    const struct run_subject *subject = &evaluation->run.subject;
    put_json(out, ",\n 'tokens': %d", subject->scored_tokens);
    put_figure(out, "nll", evaluation->nll);
    put_figure(out, "perplexity", exp(evaluation->nll));
    put_json(out, ", 'prefix': %s, 'window': %d, 'windows': %d",
             subject->prefix_tokens > 0 ? PREFIX_TEXT : "", subject->window, evaluation->windows);
}

static void put_divergence(struct buffer *out, const struct evaluation *evaluation) {
    const struct divergence *divergence = &evaluation->divergence;
    put_json(out, ",\n 'divergence': {'saved': {");
    put_origin(out, &evaluation->saved.origin);
    put_figure(out, "nll", evaluation->saved_nll);
    put_json(out, "}");
    put_figure(out, "nll_change", divergence->nll_change);
    put_figure(out, "nll_change_error", divergence->nll_change_error);
    put_figure(out, "top1_agreement", divergence->top1_agreement);
    put_figure(out, "kl", divergence->kl);
    put_figure(out, "largest_kl", divergence->largest_kl);
    put_figure(out, "kl_coverage", divergence->kl_coverage);
    put_truth(out, "identical", divergence->differing_tokens == 0);
    put_json(out, ", 'differing_tokens': %d", divergence->differing_tokens);
    put_first_difference(out, &evaluation->passage, divergence->first_difference);
    put_json(out, "}");
}

static void put_trial(struct buffer *out, const struct layout_trial *trial,
                      const struct passage *passage) {
    const struct step_counts *steps = &trial->steps;
    put_json(out, "{'layout': %s, 'rows': %d, 'from': %d, 'to': %d, 'verdict': %s",
             name_layout(trial).text, trial->layout.rows, trial->layout.from, trial->end,
             layout_verdict_name(trial->verdict));
    put_first_difference(out, passage, trial->first_difference);
    put_json(out, ", 'steps': %ld, 'sequence_parallel_steps': %ld, 'overlapped_steps': %ld",
             steps->all, steps->sequence_parallel, steps->overlapped);
    put_json(out, ", 'row_split_steps': %ld, 'pool_split_steps': %ld}",
             steps->split[INDEX_SPLIT_ROWS], steps->split[INDEX_SPLIT_POOLS]);
}

static void put_needle(struct buffer *out, const struct needle *needle) {
    put_json(out, "{'length': %d, 'depth': %d, 'prompt_tokens': %d, 'code': %s, 'reply': %p",
             needle->length, needle->depth, needle->prompt.count, needle->code,
             (const void *)&needle->reply);
    put_truth(out, "found", needle_was_found(needle));
    put_json(out, "}");
}

void put_eval_json(struct buffer *out, const struct evaluation *evaluation) {
    put_json(out, "{");
    put_origin(out, &evaluation->run.origin);
    put_truth(out, "finished", evaluation->is_finished);
    if (evaluation->is_scored)
        put_perplexity(out, evaluation);
    if (evaluation->is_scored && evaluation->options.compare_path != NULL)
        put_divergence(out, evaluation);
    put_json(out, ",\n 'layouts': [");
    for (int32_t i = 0; i < evaluation->check.count; i++) {
        put_json(out, i > 0 ? ",\n  " : "\n  ");
        put_trial(out, &evaluation->check.trials[i], &evaluation->check.passage);
    }
    put_json(out, "],\n 'needles': [");
    for (int32_t i = 0; i < evaluation->needles_asked; i++) {
        put_json(out, i > 0 ? ",\n  " : "\n  ");
        put_needle(out, &evaluation->needles[i]);
    }
    put_json(out, "]}\n");
}
