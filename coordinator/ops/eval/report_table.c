#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "coordinator/ops/eval/report.h"
#include "coordinator/text/json/json_text.h"

/* Names come from files and from other hosts, so their control characters are escaped. */
static void put_name(struct buffer *out, const char *before, const char *name) {
    buffer_append_text(out, before);
    put_escaped(out, name, strlen(name));
}

static void put_origin(struct buffer *out, const char *label, const struct run_origin *origin) {
    put_name(out, label, origin->model);
    buffer_printf(out, " on %d rank%s", origin->ranks, origin->ranks == 1 ? "" : "s");
    put_name(out, " (", origin->device);
    put_name(out, "), Lockstep ", origin->version);
    put_name(out, " ", origin->commit);
    buffer_printf(out, "\n%*s", (int)strlen(label), "");
    put_name(out, "--dense ", origin->dense);
    put_name(out, " --kv-cache ", origin->kv_cache);
    put_name(out, " --activations ", origin->activations);
    buffer_append_text(out, "\n");
}

static void put_perplexity(struct buffer *out, const struct evaluation *evaluation) {
    const struct run_subject *subject = &evaluation->run.subject;
    buffer_append_text(out, "\nPerplexity\n");
    buffer_printf(out, "  tokens           %d, ", subject->scored_tokens);
    if (evaluation->windows > 1)
        buffer_printf(out, "in %d windows of up to %d, each ", evaluation->windows,
                      subject->window);
    buffer_append_text(out, subject->prefix_tokens > 0 ? "after " PREFIX_TEXT : "with no prefix");
    buffer_printf(out, "\n  NLL              %.6g nats a token\n", evaluation->nll);
    buffer_printf(out, "  perplexity       %.6g\n", exp(evaluation->nll));
}

static void put_divergence(struct buffer *out, const struct evaluation *evaluation) {
    const struct divergence *divergence = &evaluation->divergence;
    buffer_append_text(out, "\nDivergence from the saved run\n");
    put_origin(out, "  saved run        ", &evaluation->saved.origin);
    buffer_printf(out, "  change in NLL    %+.4g, with a standard error of %.2g\n",
                  divergence->nll_change, divergence->nll_change_error);
    buffer_printf(out, "  perplexity       %+.3g%%, from %.6g\n",
                  100 * expm1(divergence->nll_change), exp(evaluation->saved_nll));
    buffer_printf(out, "  top-1 agreement  %.2f%%\n", 100 * divergence->top1_agreement);
    buffer_printf(out, "  KL               %.3g nats a token, and %.3g for the worst token\n",
                  divergence->kl, divergence->largest_kl);
    buffer_printf(out,
                  "                   a lower bound, from top %d tokens that held %.1f%% of the "
                  "probability\n",
                  TOP_TOKENS, 100 * divergence->kl_coverage);
    if (divergence->differing_tokens == 0)
        buffer_append_text(out, "  bits             identical\n");
    else
        buffer_printf(out, "  bits             differ for %d of %d tokens, first for token %d\n",
                      divergence->differing_tokens, evaluation->run.subject.scored_tokens,
                      token_number(&evaluation->passage, divergence->first_difference));
}

static void put_trial(struct buffer *out, const struct layout_trial *trial,
                      const struct passage *passage) {
    const struct step_counts *steps = &trial->steps;
    buffer_printf(out, "  %6d %7d %6" PRId64, trial->layout.rows, trial->layout.from, steps->all);
    buffer_printf(out, " %9" PRId64 " %11" PRId64 " %8" PRId64 " %9" PRId64 "  %s",
                  steps->sequence_parallel, steps->overlapped, steps->split[INDEX_SPLIT_ROWS],
                  steps->split[INDEX_SPLIT_POOLS], layout_verdict_name(trial->verdict));
    if (trial->verdict == LAYOUT_DIFFERENT)
        buffer_printf(out, ", first for token %d", token_number(passage, trial->first_difference));
    buffer_append_text(out, "\n");
}

static void put_check(struct buffer *out, const struct layout_check *check) {
    int32_t same = 0;
    for (int32_t i = 0; i < check->count; i++)
        same += check->trials[i].verdict == LAYOUT_SAME;
    buffer_printf(out, "\nOne answer: %d of %d layouts gave the same bits for %d tokens\n", same,
                  check->count, check->passage.tokens.count);
    buffer_append_text(out,
                       "  rows a    from         sequence               indexer split\n"
                       "    step  offset  steps  parallel  overlapped  by rows  by pools  bits\n");
    for (int32_t i = 0; i < check->count; i++)
        put_trial(out, &check->trials[i], &check->passage);
}

static void put_needle_grid(struct buffer *out, const struct evaluation *evaluation) {
    const struct number_list *depths = &evaluation->options.needle_depths;
    buffer_append_text(out, "  length \\ depth");
    for (int32_t i = 0; i < depths->count; i++)
        buffer_printf(out, " %6d%%", depths->items[i]);
    for (int32_t i = 0; i < evaluation->needles_asked; i++) {
        const struct needle *needle = &evaluation->needles[i];
        if (i % depths->count == 0)
            buffer_printf(out, "\n  %14d", needle->length);
        buffer_printf(out, " %7s", needle_was_found(needle) ? "found" : "MISSED");
    }
    buffer_append_text(out, "\n");
}

static void put_needles(struct buffer *out, const struct evaluation *evaluation) {
    const struct needle *first = evaluation->needles, *end = first + evaluation->needles_asked;
    int32_t found = 0;
    for (const struct needle *needle = first; needle < end; needle++)
        found += needle_was_found(needle);
    buffer_printf(out, "\nNeedles: %d of %d were found\n", found, evaluation->needles_asked);
    put_needle_grid(out, evaluation);
    for (const struct needle *needle = first; needle < end; needle++) {
        if (needle_was_found(needle))
            continue;
        buffer_printf(out, "  At %d and %d%%, the code was %s and the reply ", needle->length,
                      needle->depth, needle->code);
        put_string(out, needle->reply.bytes, needle->reply.length);
        buffer_append_text(out, "\n");
    }
}

void put_eval_tables(struct buffer *out, const struct evaluation *evaluation) {
    put_origin(out, "", &evaluation->run.origin);
    if (evaluation->is_scored)
        put_perplexity(out, evaluation);
    if (evaluation->is_scored && evaluation->options.compare_path != NULL)
        put_divergence(out, evaluation);
    if (evaluation->check.count > 0)
        put_check(out, &evaluation->check);
    if (evaluation->needles_asked > 0)
        put_needles(out, evaluation);
    if (!evaluation->is_finished)
        buffer_append_text(out, "\nThe run ended early, and this is only what it had finished.\n");
}
