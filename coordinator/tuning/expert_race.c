/* A round times one width in the order A A B B A and drops the first. Each form then has the same
 * mean place in time, and follows itself once and the other once, so neither drift nor order
 * favours it. The forms take turns as A, and the widths take turns. */
#include "coordinator/tuning/expert_race.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TURNS = 5, LEAST_ROUNDS = 6, WARM_UP_US = 2 * 1000 * 1000, MOST_SWEEPS = 32 };

static const double TILED_MUST_BEAT = 0.99;
static const double CLEAR_LEAD = 5; /* standard errors */

const int32_t RACED_ROWS[RACE_WIDTHS] = {1, 2, 3, 4, 6, 8, 12, 16, 24, MAX_DECODE_ROWS};

void race_begin(struct expert_race *race, int32_t max_rows) {
    memset(race, 0, sizeof *race);
    while (race->width_count < RACE_WIDTHS && RACED_ROWS[race->width_count] <= max_rows)
        race->width_count++;
}

struct trial race_trial(const struct expert_race *race) {
    bool second = race->warm ? race->turn == 2 || race->turn == 3 : race->turn == 1;
    return (struct trial){RACED_ROWS[race->width],
                          second == (race->round % 2 == 0) ? EXPERTS_TILED : EXPERTS_STREAMED};
}

static void note_warm_up(struct expert_race *race) {
    race->turn = (race->turn + 1) % 2;
    if (race->turn == 0)
        race->width = (race->width + 1) % race->width_count;
    if (race->turn == 0 && race->width == 0)
        race->warm = ++race->sweeps == MOST_SWEEPS || race->spent_us >= WARM_UP_US;
}

static bool lead_is_clear(const struct race_width *width) {
    double mean = 0, variance = 0;
    for (int32_t i = 0; i < width->rounds; i++)
        mean += width->log_ratios[i] / width->rounds;
    for (int32_t i = 0; i < width->rounds; i++)
        variance += pow(width->log_ratios[i] - mean, 2) / (width->rounds - 1);
    return fabs(mean - log(TILED_MUST_BEAT)) > CLEAR_LEAD * sqrt(variance / width->rounds);
}

static void end_round(struct expert_race *race) {
    struct race_width *width = &race->widths[race->width];
    const double *sums = race->round_us;
    width->streamed_us[width->rounds] = sums[EXPERTS_STREAMED] / 2;
    width->log_ratios[width->rounds++] = log(sums[EXPERTS_TILED] / sums[EXPERTS_STREAMED]);
    width->settled =
        width->rounds == MAX_RACE_ROUNDS ||
        (width->rounds >= LEAST_ROUNDS && width->rounds % 2 == 0 && lead_is_clear(width));
    memset(race->round_us, 0, sizeof race->round_us);
    race->turn = 0;
    for (int32_t passed = 0; passed < race->width_count; passed++) {
        race->width = (race->width + 1) % race->width_count;
        race->round += race->width == 0;
        if (race->round > 0 && race->spent_us >= RACE_CAP_US)
            break;
        if (!race->widths[race->width].settled)
            return;
    }
    race->over = true;
}

void race_note(struct expert_race *race, double elapsed_us) {
    elapsed_us = fmax(elapsed_us, 1);
    race->spent_us += elapsed_us;
    if (!race->warm) {
        note_warm_up(race);
        return;
    }
    if (race->turn > 0)
        race->round_us[race_trial(race).form] += elapsed_us;
    if (++race->turn == TURNS)
        end_round(race);
}

static int compare_numbers(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(const double *values, int32_t count) {
    double sorted[MAX_RACE_ROUNDS];
    memcpy(sorted, values, (size_t)count * sizeof *values);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_numbers);
    return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

struct race_prices race_prices(const struct expert_race *race) {
    struct race_prices prices = {0};
    for (int32_t i = 0; i < race->width_count; i++) {
        const struct race_width *width = &race->widths[i];
        prices.streamed_us[i] = median(width->streamed_us, width->rounds);
        prices.tiled_us[i] = prices.streamed_us[i] * exp(median(width->log_ratios, width->rounds));
    }
    return prices;
}

enum expert_form form_for(const struct race_prices *prices, int32_t rows) {
    int32_t i = 0;
    while (i + 1 < RACE_WIDTHS && RACED_ROWS[i] < rows)
        i++;
    return prices->tiled_us[i] < TILED_MUST_BEAT * prices->streamed_us[i] ? EXPERTS_TILED
                                                                          : EXPERTS_STREAMED;
}
