#include "coordinator/engine/throughput.h"

#include <sys/param.h>

enum { SECOND_MS = 1000, KEPT_SECONDS = THROUGHPUT_SECONDS + 1 };

void throughput_begin_step(struct throughput *history, int64_t now_ms) {
    if (!history->is_stepping)
        history->step_began_ms = now_ms;
    history->is_stepping = true;
}

static void add_share(struct throughput *history, int64_t number, struct token_counts tokens,
                      double share) {
    struct throughput_second *second = &history->seconds[number % KEPT_SECONDS];
    if (second->number != number)
        *second = (struct throughput_second){.number = number};
    second->tokens.prefill += share * tokens.prefill;
    second->tokens.decode += share * tokens.decode;
}

void throughput_end_step(struct throughput *history, struct token_counts tokens, int64_t now_ms) {
    int64_t from_ms = history->step_began_ms - history->origin_ms;
    /* A step may begin and end within one tick of the clock. */
    int64_t to_ms = MAX(now_ms - history->origin_ms, from_ms + 1);
    for (int64_t number = from_ms / SECOND_MS; number * SECOND_MS < to_ms; number++) {
        int64_t within_ms = MIN(to_ms, (number + 1) * SECOND_MS) - MAX(from_ms, number * SECOND_MS);
        add_share(history, number, tokens, (double)within_ms / (double)(to_ms - from_ms));
    }
    history->is_stepping = false;
}

void throughput_drop_step(struct throughput *history) {
    history->is_stepping = false;
}

void throughput_report(const struct throughput *history, int64_t now_ms,
                       struct throughput_report *report) {
    int64_t end = (now_ms - history->origin_ms) / SECOND_MS;
    int64_t first = MAX(end - THROUGHPUT_SECONDS, 0);
    int64_t unsettled =
        history->is_stepping ? (history->step_began_ms - history->origin_ms) / SECOND_MS : end;
    report->count = (int32_t)(end - first);
    report->settled = (int32_t)MAX(unsettled - first, 0);
    for (int64_t number = first; number < end; number++) {
        const struct throughput_second *second = &history->seconds[number % KEPT_SECONDS];
        report->seconds[number - first] =
            second->number == number ? second->tokens : (struct token_counts){0};
    }
}
