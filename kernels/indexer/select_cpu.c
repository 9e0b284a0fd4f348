/* Keeps the k best ranks so far in a heap with the worst on top; that one is then the cutoff. */
#include "kernels/device/device.h"

/* One row of a select, which has scores, or of a merge, which has candidates. */
struct contest {
    struct pool_range range;
    const float *scores;
    const struct candidate *candidates;
};

static struct candidate entrant(const struct contest *contest, int32_t i) {
    if (contest->scores)
        return (struct candidate){contest->range.first + i, contest->scores[i]};
    return contest->candidates[i];
}

static uint64_t rank_of(struct candidate candidate) {
    return candidate.pool < 0 ? 0 : choice_rank(candidate.score, candidate.pool);
}

static void replace_worst(uint64_t *heap, int32_t k, uint64_t rank) {
    int32_t at = 0;
    for (int32_t child = 1; child < k; at = child, child = 2 * child + 1) {
        child += child + 1 < k && heap[child + 1] < heap[child];
        if (heap[child] >= rank)
            break;
        heap[at] = heap[child];
    }
    heap[at] = rank;
}

static void choose(const struct contest *contest, int32_t k, const struct chosen *chosen,
                   size_t row) {
    uint64_t heap[MAX_PICKS] = {0};
    for (int32_t i = 0; i < contest->range.count; i++)
        if (rank_of(entrant(contest, i)) > heap[0])
            replace_worst(heap, k, rank_of(entrant(contest, i)));
    int32_t written = 0;
    for (int32_t i = 0; i < contest->range.count && written < k; i++) {
        struct candidate candidate = entrant(contest, i);
        if (candidate.pool >= 0 && rank_of(candidate) >= heap[0])
            write_chosen(chosen, row * k + written++, candidate.pool, candidate.score);
    }
    while (written < k)
        write_chosen(chosen, row * k + written++, NO_POOL, 0);
}

void select_cpu(struct device *device, const struct select_args *args) {
    (void)device;
    for (size_t row = 0; row < (size_t)args->rows; row++)
        choose(&(struct contest){args->ranges[row], .scores = args->scores + row * args->stride},
               args->k, &args->chosen, row);
}

void merge_cpu(struct device *device, const struct merge_args *args) {
    assemble_cpu(device, &(struct assemble_args){args->candidates, NULL, args->rows});
    for (size_t row = 0; row < (size_t)args->rows; row++) {
        struct candidate candidates[MAX_CANDIDATES] = {0};
        copy_gathered_row(candidates, &args->candidates, row);
        choose(&(struct contest){{0, merge_count(args)}, NULL, candidates}, args->k, &args->chosen,
               row);
    }
}
