#include "coordinator/tuning/expert_tuner.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/log.h"
#include "coordinator/tuning/race_record.h"

const char *expert_form_name(enum expert_form form) {
    return form == EXPERTS_TILED ? "tiled" : "streamed";
}

static void log_forms(const struct race_prices *prices, const char *origin) {
    char line[256] = "";
    for (int32_t i = 0, used = 0; i < RACE_WIDTHS && prices->streamed_us[i] > 0; i++)
        used += snprintf(line + used, sizeof line - used, "%s%d %s (%+.1f%%)", i > 0 ? ", " : "",
                         RACED_ROWS[i], expert_form_name(form_for(prices, RACED_ROWS[i])),
                         MIN(100 * (prices->tiled_us[i] / prices->streamed_us[i] - 1), 999));
    log_line("expert form by rows, with tiled's extra time: %s (%s)", line, origin);
}

void tuner_begin(struct expert_tuner *tuner, uint64_t key, int32_t max_rows, int32_t vocabulary) {
    *tuner = (struct expert_tuner){.key = key, .vocabulary = vocabulary};
    tuner->racing = !race_record_load(key, &tuner->prices);
    if (tuner->racing)
        race_begin(&tuner->race, max_rows);
    else
        log_forms(&tuner->prices, "from an earlier race");
}

/* Scattered tokens spread over the experts as several sequences do. All the trials of a round get
 * the same ones. */
const struct step_plan *tuner_next_trial(struct expert_tuner *tuner) {
    struct trial trial = race_trial(&tuner->race);
    for (int32_t row = 0; row < trial.rows; row++) {
        uint32_t number = (uint32_t)(tuner->race.round / 2 * MAX_DECODE_ROWS + row + 1);
        tuner->tokens[row] = (int32_t)((number * 2654435761U >> 8) % (uint32_t)tuner->vocabulary);
    }
    tuner->segment = (struct segment){.rows = trial.rows,
                                      .new_pages = 1,
                                      .output_rows = trial.rows,
                                      .last_target = TOKEN_SAMPLED};
    tuner->plan = (struct step_plan){.segment_count = 1,
                                     .token_count = trial.rows,
                                     .page_count = 1,
                                     .segments = &tuner->segment,
                                     .tokens = tuner->tokens,
                                     .pages = &tuner->page,
                                     .expert_form = trial.form};
    return &tuner->plan;
}

void tuner_note_trial(struct expert_tuner *tuner, uint64_t elapsed_us) {
    race_note(&tuner->race, (double)elapsed_us);
    if (!tuner->race.over)
        return;
    tuner->racing = false;
    tuner->prices = race_prices(&tuner->race);
    log_forms(&tuner->prices, "raced");
    struct status saved = race_record_save(tuner->key, &tuner->prices);
    if (failed(saved))
        log_line("%s; the race will run again at the next start", saved.message);
}
