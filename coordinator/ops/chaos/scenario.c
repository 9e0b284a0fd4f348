#include "coordinator/ops/chaos/scenario.h"

#include <stdio.h>

#include "base/alloc.h"

enum { DOUBLE_ODDS = 6, SEEDS = 1000000 };

const char *const FAULT_NAMES[] = {"kill", "freeze", "stall", "delay",
                                   "cut",  "flip",   "alloc", NULL};
const char *const PHASE_NAMES[] = {"load", "prefill", "gather", "decode", "idle", "recovery", NULL};

uint32_t draw(uint64_t *state, uint32_t limit) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((*state >> 32) * limit >> 32);
}

struct trial_text spell_trial(const struct trial *trial) {
    struct trial_text out;
    int used = snprintf(out.text, sizeof out.text, "%u", trial->seed);
    for (int32_t i = 0; i < trial->blow_count; i++)
        used += snprintf(out.text + used, sizeof out.text - used, "%c%s:%d:%s", i > 0 ? '+' : '/',
                         FAULT_NAMES[trial->blows[i].kind], trial->blows[i].rank,
                         PHASE_NAMES[trial->phase]);
    return out;
}

/* Reads one of `names` and gives its index, or -1. */
static int32_t take_name(const char **at, const char *const *names) {
    size_t length = strcspn(*at, ":+,");
    for (int32_t i = 0; names[i] != NULL; i++) {
        if (strlen(names[i]) == length && strncmp(*at, names[i], length) == 0) {
            *at += length;
            return i;
        }
    }
    return -1;
}

static bool take(const char **at, char mark) {
    bool found = **at == mark;
    *at += found;
    return found;
}

static bool take_number(const char **at, uint32_t *number) {
    size_t digits = strspn(*at, "0123456789");
    if (digits == 0 || digits > 9)
        return false;
    *number = (uint32_t)strtoul(*at, NULL, 10);
    *at += digits;
    return true;
}

/* Returns NULL if the trial can be run. A stall in a load would be waited for ten minutes. */
static const char *objection(const struct trial *trial, int32_t ranks) {
    for (const struct blow *blow = trial->blows; blow < trial->blows + trial->blow_count; blow++) {
        if (blow->rank >= ranks)
            return "there is no such rank; see --tp";
        if (blow->kind == FAULT_ALLOC && trial->phase != PHASE_LOAD)
            return "memory is allocated only in the load phase";
        if (blow->kind == FAULT_STALL && trial->phase == PHASE_LOAD)
            return "a load cannot be stalled";
        if (ranks == 1 && (blow->kind == FAULT_FLIP || trial->phase == PHASE_GATHER))
            return "one rank gathers nothing";
    }
    if (trial->blow_count > 1 && trial->blows[0].rank == trial->blows[1].rank)
        return "two faults at once need two ranks";
    return NULL;
}

static const char *take_trial(const char **at, int32_t ranks, struct trial *trial) {
    static const char FORM[] = "expected [SEED/]KIND:RANK:PHASE[+KIND:RANK:PHASE]; see --help";
    if (take_number(at, &trial->seed) && !take(at, '/'))
        return FORM;
    do {
        uint32_t rank = 0;
        int32_t kind = take_name(at, FAULT_NAMES);
        if (kind < 0 || !take(at, ':') || !take_number(at, &rank) || !take(at, ':'))
            return FORM;
        int32_t phase = take_name(at, PHASE_NAMES);
        if (phase < 0)
            return FORM;
        if (trial->blow_count > 0 && phase != (int32_t)trial->phase)
            return "two faults at once have one phase";
        trial->phase = (enum fault_phase)phase;
        trial->blows[trial->blow_count++] = (struct blow){(enum fault_kind)kind, (int32_t)rank};
    } while (trial->blow_count < MAX_BLOWS && take(at, '+'));
    return **at == ',' || **at == '\0' ? objection(trial, ranks) : FORM;
}

struct status scenario_parse(const char *text, uint64_t seed, int32_t ranks,
                             struct scenario *scenario) {
    *scenario = (struct scenario){allocate(strlen(text) / 8 + 1, sizeof *scenario->trials), 0};
    do {
        const char *start = text;
        struct trial *trial = &scenario->trials[scenario->count++];
        trial->seed = draw(&seed, SEEDS);
        const char *wrong = take_trial(&text, ranks, trial);
        if (wrong != NULL)
            return status_error(STATUS_INVALID, "--scenario: '%.*s': %s", (int)strcspn(start, ","),
                                start, wrong);
    } while (take(&text, ','));
    return status_ok();
}

static struct status read_kinds(const char *list, int32_t ranks, uint32_t *kinds) {
    const char *at = list;
    *kinds = list == NULL ? (1U << FAULT_KINDS) - 1 : 0;
    while (at != NULL) {
        int32_t kind = take_name(&at, FAULT_NAMES);
        if (kind < 0 || (*at != ',' && *at != '\0'))
            return status_error(STATUS_INVALID,
                                "--faults: '%s' is not a list of faults; see --help", list);
        *kinds |= 1U << kind;
        at = *at == ',' ? at + 1 : NULL;
    }
    if (ranks == 1 && *kinds == 1U << FAULT_FLIP)
        return status_error(STATUS_INVALID, "--faults: one rank gathers nothing to flip");
    return status_ok();
}

struct status scenario_draw(const char *list, uint64_t seed, int32_t ranks, int32_t count,
                            struct scenario *scenario) {
    uint32_t kinds;
    *scenario = (struct scenario){allocate((size_t)count, sizeof *scenario->trials), 0};
    TRY(read_kinds(list, ranks, &kinds));
    while (scenario->count < count) {
        struct trial trial = {.seed = draw(&seed, SEEDS)};
        trial.phase = (enum fault_phase)draw(&seed, FAULT_PHASES);
        trial.blow_count = draw(&seed, DOUBLE_ODDS) == 0 ? 2 : 1;
        for (struct blow *blow = trial.blows; blow < trial.blows + trial.blow_count; blow++) {
            do
                blow->kind = (enum fault_kind)draw(&seed, FAULT_KINDS);
            while (!(kinds >> blow->kind & 1));
            blow->rank = (int32_t)draw(&seed, (uint32_t)ranks);
        }
        if (objection(&trial, ranks) == NULL)
            scenario->trials[scenario->count++] = trial;
    }
    return status_ok();
}
