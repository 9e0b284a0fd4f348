#include "worker/cache/disk/pacing.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"

enum {
    /* Writes may add this fraction to the steps' time, and a fetch, which a request awaits, that.
     */
    STEPS_PER_WRITING = 100,
    STEPS_PER_FETCHING = 4,
    /* A shorter pause than this is only the way from a result to the next plan. */
    IDLE_FROM_US = 20000,
    MOMENT_US = 2000,
    NAP_US = 100,
};

static bool take_turns(struct disk_tier *tier, int64_t until_us) {
    while (monotonic_us() < until_us)
        if (!disk_tier_turn(tier))
            return false;
    return true;
}

static void work_while(bool (*goes_on)(const struct disk_tier *), struct disk_tier *tier,
                       int64_t within_us) {
    for (int64_t until_us = monotonic_us() + within_us; goes_on(tier) && monotonic_us() < until_us;)
        if (!disk_tier_turn(tier))
            usleep(NAP_US);
}

/* Credit that finds no use is lost, so that it never adds up to a pause in a reply. */
void pace_after_step(struct disk_pacing *pacing, struct disk_tier *tier, int64_t step_us) {
    work_while(disk_tier_is_fetching, tier, step_us / STEPS_PER_FETCHING);
    int64_t start_us = monotonic_us();
    pacing->credit_us += step_us / STEPS_PER_WRITING;
    take_turns(tier, start_us + pacing->credit_us);
    pacing->stepped_us = monotonic_us();
    pacing->credit_us = MIN(pacing->credit_us - (pacing->stepped_us - start_us), 0);
}

bool pace_while_idle(const struct disk_pacing *pacing, struct disk_tier *tier) {
    int64_t now_us = monotonic_us();
    return (disk_tier_is_fetching(tier) || now_us - pacing->stepped_us >= IDLE_FROM_US) &&
           take_turns(tier, now_us + MOMENT_US);
}

void finish_disk_work(struct disk_tier *tier, int64_t within_us) {
    work_while(disk_tier_is_busy, tier, within_us);
}
