#include "coordinator/ops/chaos/scenario.h"

#include <stdio.h>

#include "base/alloc.h"

enum { DOUBLE_ODDS = 6, SEEDS = 1000000 };

/* The faults of one worker come first. */
const struct blow_kind KINDS_OF_BLOW[BLOW_KINDS] = {
    {"kill", TARGET_WORKER, FAULT_KILL},
    {"freeze", TARGET_WORKER, FAULT_FREEZE},
    {"stall", TARGET_WORKER, FAULT_STALL},
    {"delay", TARGET_WORKER, FAULT_DELAY},
    {"cut", TARGET_WORKER, FAULT_CUT},
    {"flip", TARGET_WORKER, FAULT_FLIP},
    {"alloc", TARGET_WORKER, FAULT_ALLOC},
    {"coordinator", TARGET_COORDINATOR, FAULT_KILL},
    {"group", TARGET_GROUP, FAULT_KILL},
    {"disk-damage", TARGET_DISKS, FAULT_DISK_DAMAGE},
    {"disk-full", TARGET_DISKS, FAULT_DISK_FULL},
    {"disk-slow", TARGET_DISKS, FAULT_DISK_SLOW},
};

static const char *const PHASE_NAMES[] = {"load",   "prefill", "gather",
                                          "decode", "idle",    "recovery"};
enum { TRIAL_PHASES = sizeof PHASE_NAMES / sizeof *PHASE_NAMES };

uint32_t draw(uint64_t *state, uint32_t limit) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)((*state >> 32) * limit >> 32);
}

bool trial_strikes(const struct trial *trial, enum target target) {
    bool strikes = false;
    for (int32_t i = 0; i < trial->blow_count; i++)
        strikes |= trial->blows[i].kind->target == target;
    return strikes;
}

bool trial_tries_the_cache(const struct trial *trial) {
    return trial_strikes(trial, TARGET_COORDINATOR) || trial_strikes(trial, TARGET_GROUP) ||
           trial_strikes(trial, TARGET_DISKS);
}

struct trial_text spell_trial(const struct trial *trial) {
    struct trial_text out;
    int used = snprintf(out.text, sizeof out.text, "%u", trial->seed);
    for (int32_t i = 0; i < trial->blow_count; i++) {
        const struct blow_kind *kind = trial->blows[i].kind;
        used += snprintf(out.text + used, sizeof out.text - used, "%c%s", i > 0 ? '+' : '/',
                         kind->name);
        if (kind->target == TARGET_WORKER)
            used += snprintf(out.text + used, sizeof out.text - used, ":%d", trial->blows[i].rank);
        if (kind->target != TARGET_DISKS)
            used +=
                snprintf(out.text + used, sizeof out.text - used, ":%s", PHASE_NAMES[trial->phase]);
    }
    return out;
}

static bool take_name(const char **at, const char *name) {
    size_t length = strcspn(*at, ":+,");
    bool found = strlen(name) == length && strncmp(*at, name, length) == 0;
    *at += found ? length : 0;
    return found;
}

/* Returns NULL if the text does not go on with a fault's name. */
static const struct blow_kind *take_kind(const char **at) {
    for (int32_t i = 0; i < BLOW_KINDS; i++)
        if (take_name(at, KINDS_OF_BLOW[i].name))
            return &KINDS_OF_BLOW[i];
    return NULL;
}

static bool take_phase(const char **at, enum fault_phase *phase) {
    for (int32_t i = 0; i < TRIAL_PHASES; i++) {
        *phase = (enum fault_phase)i;
        if (take_name(at, PHASE_NAMES[i]))
            return true;
    }
    return false;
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

static const char *objection_to_pair(const struct trial *trial) {
    const struct blow *first = &trial->blows[0], *second = &trial->blows[1];
    if (!trial_tries_the_cache(trial))
        return first->rank == second->rank ? "two faults at once need two ranks" : NULL;
    if (trial_strikes(trial, TARGET_COORDINATOR) && first->kind != second->kind &&
        first->kind->fault == FAULT_KILL && second->kind->fault == FAULT_KILL)
        return NULL;
    return "two faults at once are two workers', or the coordinator's with kill or group";
}

/* Returns NULL if the trial can be run. A stall in a load would be waited for ten minutes. */
static const char *objection(const struct trial *trial, int32_t ranks) {
    for (const struct blow *blow = trial->blows; blow < trial->blows + trial->blow_count; blow++) {
        enum fault_kind fault = blow->kind->fault;
        if (blow->rank >= ranks)
            return "there is no such rank; see --tp";
        if (fault == FAULT_ALLOC && trial->phase != PHASE_LOAD)
            return "memory is allocated only in the load phase";
        if (fault == FAULT_STALL && trial->phase == PHASE_LOAD)
            return "a load cannot be stalled";
        if (ranks == 1 && (fault == FAULT_FLIP || trial->phase == PHASE_GATHER))
            return "one rank gathers nothing";
    }
    if (trial_tries_the_cache(trial) &&
        (trial->phase == PHASE_LOAD || trial->phase == PHASE_RECOVERY))
        return "only a worker can be struck in a load or a recovery";
    return trial->blow_count > 1 ? objection_to_pair(trial) : NULL;
}

/* A fault of the disks is set up before the requests come. */
static bool take_blow(const char **at, struct blow *blow, enum fault_phase *phase) {
    uint32_t rank = 0;
    blow->kind = take_kind(at);
    if (blow->kind == NULL ||
        (blow->kind->target == TARGET_WORKER && !(take(at, ':') && take_number(at, &rank))))
        return false;
    blow->rank = (int32_t)rank;
    *phase = PHASE_IDLE;
    return blow->kind->target == TARGET_DISKS || (take(at, ':') && take_phase(at, phase));
}

static const char *take_trial(const char **at, int32_t ranks, struct trial *trial) {
    static const char FORM[] =
        "expected [SEED/]FAULT[+FAULT], where a fault is KIND:RANK:PHASE, coordinator:PHASE, "
        "group:PHASE or the name of a disk's; see --help";
    if (take_number(at, &trial->seed) && !take(at, '/'))
        return FORM;
    do {
        enum fault_phase phase;
        if (!take_blow(at, &trial->blows[trial->blow_count++], &phase))
            return FORM;
        if (trial->blow_count > 1 && phase != trial->phase && !trial_strikes(trial, TARGET_DISKS))
            return "two faults at once have one phase";
        trial->phase = phase;
    } while (trial->blow_count < MAX_BLOWS && take(at, '+'));
    return **at == ',' || **at == '\0' ? objection(trial, ranks) : FORM;
}

struct status scenario_parse(const char *text, uint64_t seed, int32_t ranks,
                             struct scenario *scenario) {
    *scenario = (struct scenario){.trials = allocate(strlen(text) / 8 + 1, sizeof(struct trial))};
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

/* A set of kinds has bit i set for KINDS_OF_BLOW[i]. */
enum { ALL_KINDS = (1 << BLOW_KINDS) - 1 };

static uint32_t kinds_that_strike(enum target target) {
    uint32_t kinds = 0;
    for (int32_t i = 0; i < BLOW_KINDS; i++)
        kinds |= (uint32_t)(KINDS_OF_BLOW[i].target == target) << i;
    return kinds;
}

static struct status read_kinds(const char *list, int32_t ranks, uint32_t *kinds) {
    const char *at = list;
    bool only_flips = true;
    *kinds = 0;
    do {
        const struct blow_kind *kind = take_kind(&at);
        if (kind == NULL || (*at != ',' && *at != '\0'))
            return status_error(STATUS_INVALID,
                                "--faults: '%s' is not a list of faults; see --help", list);
        *kinds |= 1U << (kind - KINDS_OF_BLOW);
        only_flips &= kind->fault == FAULT_FLIP;
    } while (take(&at, ','));
    if (ranks == 1 && only_flips)
        return status_error(STATUS_INVALID, "--faults: one rank gathers nothing to flip");
    return status_ok();
}

/* Faults of single workers are drawn from among those alone, so that a seed with such a list gives
 * the same trials in every release. */
static struct blow draw_blow(uint64_t *seed, uint32_t kinds, int32_t ranks) {
    uint32_t of_workers = kinds_that_strike(TARGET_WORKER), index;
    do
        index = draw(seed, kinds & ~of_workers ? BLOW_KINDS : __builtin_popcount(of_workers));
    while (!(kinds >> index & 1));
    bool has_rank = KINDS_OF_BLOW[index].target == TARGET_WORKER;
    return (struct blow){&KINDS_OF_BLOW[index], has_rank ? (int32_t)draw(seed, ranks) : 0};
}

static void draw_trials(struct scenario *scenario, uint32_t kinds, int32_t ranks) {
    uint64_t seed = scenario->seed;
    for (int32_t drawn = 0; drawn < scenario->count;) {
        struct trial trial = {.seed = draw(&seed, SEEDS)};
        trial.phase = (enum fault_phase)draw(&seed, TRIAL_PHASES);
        trial.blow_count = draw(&seed, DOUBLE_ODDS) == 0 ? 2 : 1;
        for (int32_t i = 0; i < trial.blow_count; i++)
            trial.blows[i] = draw_blow(&seed, kinds, ranks);
        if (objection(&trial, ranks) != NULL)
            continue;
        if (trial_strikes(&trial, TARGET_DISKS))
            trial.phase = PHASE_IDLE;
        scenario->trials[drawn++] = trial;
    }
}

struct status scenario_draw(const char *list, uint64_t seed, int32_t ranks, int32_t count,
                            struct scenario *scenario) {
    uint32_t kinds = ALL_KINDS;
    *scenario = (struct scenario){allocate((size_t)count, sizeof *scenario->trials), count,
                                  .is_default = list == NULL, .seed = seed};
    if (list != NULL)
        TRY(read_kinds(list, ranks, &kinds));
    draw_trials(scenario, kinds, ranks);
    return status_ok();
}

struct status scenario_leave_out_disks(struct scenario *scenario, int32_t ranks) {
    if (scenario->is_default)
        draw_trials(scenario, ALL_KINDS & ~kinds_that_strike(TARGET_DISKS), ranks);
    for (int32_t i = 0; i < scenario->count; i++)
        if (trial_strikes(&scenario->trials[i], TARGET_DISKS))
            return status_error(STATUS_INVALID,
                                "%s needs a disk cache: give the workers a --cache-dir that they "
                                "can write to, and leave --cache-disk and --snapshots above 0",
                                scenario->trials[i].blows[0].kind->name);
    return status_ok();
}
