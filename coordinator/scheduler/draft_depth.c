#include "coordinator/scheduler/draft_depth.h"

#include <math.h>
#include <sys/param.h>

#include "base/status.h"

static const double MEMORY = 0.9, PRIOR_RATE = 0.7, PRIOR_TRIES = 2;
/* A first draft is offered at this rate whatever the price, which then gets measured. */
static const double WORTH_A_TRY = 0.25;
/* What a row is taken to add to a decode step's price, until a step that wide has run. */
static const double GUESSED_ROW_SHARE = 0.05;

void acceptance_note(struct acceptance *acceptance, int32_t offered, int32_t kept) {
    acceptance->kept = MEMORY * acceptance->kept + kept;
    acceptance->tried = MEMORY * acceptance->tried + kept + (kept < offered);
}

double acceptance_rate(const struct acceptance *acceptance) {
    return (acceptance->kept + PRIOR_RATE * PRIOR_TRIES) / (acceptance->tried + PRIOR_TRIES);
}

/* Noise only ever adds time, so a price falls fast and rises slowly. */
void decode_prices_note(struct decode_prices *prices, int32_t rows, double elapsed_us) {
    if (rows > MAX_DECODE_ROWS)
        return;
    double *price = &prices->us[rows];
    if (*price == 0)
        *price = elapsed_us;
    else if (elapsed_us < *price)
        *price += (elapsed_us - *price) / 2;
    else
        *price += (MIN(elapsed_us, 2 * *price) - *price) / 8;
}

/* A width that has not run is priced from the nearest one that has. */
static double price_of(const struct decode_prices *prices, int32_t rows) {
    for (int32_t distance = 0; distance < MAX_DECODE_ROWS; distance++) {
        double factor = 1 + GUESSED_ROW_SHARE * distance;
        if (rows - distance >= 1 && prices->us[rows - distance] > 0)
            return prices->us[rows - distance] * factor;
        if (rows + distance <= MAX_DECODE_ROWS && prices->us[rows + distance] > 0)
            return prices->us[rows + distance] / factor;
    }
    return 1 + GUESSED_ROW_SHARE * rows;
}

static double next_gain(const struct draft_bid *bid) {
    return bid->depth < bid->most ? pow(bid->rate, bid->depth + 1) : -1;
}

void choose_depths(const struct decode_prices *prices, const struct decode_prices *plain,
                   struct draft_bid *bids, int32_t count, bool explore) {
    int32_t rows = count, spare = 0;
    double tokens = count;
    for (struct draft_bid *bid = bids; bid < bids + count; bid++) {
        bid->depth = bid->most > 0 && bid->rate >= WORTH_A_TRY;
        rows += bid->depth;
        tokens += bid->depth * bid->rate;
        spare += bid->most - bid->depth;
    }
    if (spare == 0)
        return;
    INVARIANT(rows + spare <= MAX_DECODE_ROWS);

    struct draft_bid *added[MAX_DECODE_ROWS];
    int32_t best = 0;
    double best_speed = tokens / price_of(rows == count ? plain : prices, rows);
    for (int32_t extra = 0; extra < spare; extra++) {
        struct draft_bid *next = bids;
        for (struct draft_bid *bid = bids; bid < bids + count; bid++)
            next = next_gain(bid) > next_gain(next) ? bid : next;
        tokens += next_gain(next);
        next->depth++;
        added[extra] = next;
        double speed = tokens / price_of(prices, ++rows);
        if (speed > best_speed) {
            best = extra + 1;
            best_speed = speed;
        }
    }
    for (int32_t extra = best; extra < spare; extra++)
        added[extra]->depth--;
    for (struct draft_bid *bid = bids; bid < bids + count; bid++)
        bid->depth += explore && bid->depth < bid->most;
}
