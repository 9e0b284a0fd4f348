/* The commands' reports spell these things alike. */
#ifndef COORDINATOR_OPS_SPELLING_H
#define COORDINATOR_OPS_SPELLING_H

#include <time.h>

#include "proto/precision.h"

enum date_style { DATE_FOR_PEOPLE, DATE_FOR_SCRIPTS };

struct date_text {
    char text[32];
};

/* Gives "2026-01-02 03:04 UTC" or "2026-01-02T03:04:05Z". */
static inline struct date_text spell_date(time_t date, enum date_style style) {
    struct date_text spelt;
    strftime(spelt.text, sizeof spelt.text, style == DATE_FOR_PEOPLE ? "%F %R UTC" : "%FT%TZ",
             gmtime_r(&date, &(struct tm){0}));
    return spelt;
}

/* Gives the word that the setting's flag takes for its value. */
static inline const char *precision_word(const struct precision *precision,
                                         enum precision_setting setting) {
    return PRECISION_FLAGS[setting].words[precision->settings[setting]];
}

#endif
