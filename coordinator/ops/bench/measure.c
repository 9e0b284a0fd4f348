#include "coordinator/ops/bench/measure.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/log.h"
#include "coordinator/ops/bench/prompts.h"

enum {
    DEFAULT_REPLY_TOKENS = 256,
    DEFAULT_RUNS = 3,
    ENOUGH_US = 10 * 1000 * 1000, /* By default, a measurement begins no run after this long. */
    SHORT_REPLY_TOKENS = 16,      /* for warming up, and for the profile */
};

static const struct number_list DEFAULT_PROMPTS = {{512, 2048, 8192, 32768}, 4};

struct meter {
    struct bench_target *target;
    const struct agenda *agenda;
    struct bench_results *results;
    struct prompts prompts;
    int32_t reply_tokens;
};

/* These are the rates of one measurement's runs so far. */
struct samples {
    double rates[MAX_RUNS];
    int32_t count;
    int64_t elapsed_us;
};

static bool wants_another_run(const struct meter *meter, const struct samples *samples) {
    if (meter->agenda->runs > 0)
        return samples->count < meter->agenda->runs;
    return samples->count < DEFAULT_RUNS && samples->elapsed_us < ENOUGH_US;
}

/* Returns the run's rate. */
static double add_sample(struct samples *samples, int32_t tokens, int64_t elapsed_us) {
    samples->elapsed_us += elapsed_us;
    return samples->rates[samples->count++] = 1e6 * tokens / (double)MAX(elapsed_us, 1);
}

static int compare_rates(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static struct rate rate_of(struct samples *samples) {
    int32_t count = samples->count;
    double *rates = samples->rates;
    qsort(rates, (size_t)count, sizeof *rates, compare_rates);
    return (struct rate){(rates[(count - 1) / 2] + rates[count / 2]) / 2, rates[0],
                         rates[count - 1], count};
}

/* A recovery starts some counters afresh. */
static uint64_t growth(uint64_t before, uint64_t after) {
    return after > before ? after - before : 0;
}

/* Runs a burst, and gives what the target's counters gained meanwhile. */
static struct status run_counted(struct meter *meter, struct burst *burst,
                                 struct target_counters *gained) {
    struct bench_target *target = meter->target;
    struct target_counters before, after;
    TRY(target->read_counters(target, &before));
    TRY(target->run(target, burst));
    TRY(burst_check_complete(burst));
    TRY(target->read_counters(target, &after));
    *gained = (struct target_counters){
        .steps = growth(before.steps, after.steps),
        .generated_tokens = growth(before.generated_tokens, after.generated_tokens),
        .recoveries = growth(before.recoveries, after.recoveries),
        .drafts_accepted = growth(before.drafts_accepted, after.drafts_accepted),
        .drafts_rejected = growth(before.drafts_rejected, after.drafts_rejected),
        .ngram_drafts = growth(before.ngram_drafts, after.ngram_drafts)};
    meter->results->recoveries += gained->recoveries;
    meter->results->met_other_requests |=
        gained->generated_tokens > (uint64_t)burst->streams * (uint64_t)burst->reply_tokens;
    return status_ok();
}

/* Gives the time from sending a new prompt to its first token. */
static struct status time_prompt(struct meter *meter, int32_t tokens, int64_t *elapsed_us) {
    struct token_list prompt = draw_prompt(&meter->prompts, tokens);
    struct burst burst = {&prompt, .streams = 1, .reply_tokens = 1};
    struct status status = run_counted(meter, &burst, &(struct target_counters){0});
    free(prompt.ids);
    TRY(status);
    if (burst.cached_tokens > 0)
        return status_error(STATUS_INVALID,
                            "the prefix cache had %d tokens of a new prompt, so its time says "
                            "nothing of prefill",
                            burst.cached_tokens);
    *elapsed_us = burst.first_token_us - burst.sent_us;
    return status_ok();
}

static struct status measure_prompt(struct meter *meter, int32_t tokens) {
    struct samples samples = {0};
    log_line("measuring prefill of %d tokens", tokens);
    do {
        int64_t elapsed_us = 0;
        TRY(time_prompt(meter, tokens, &elapsed_us));
        double rate = add_sample(&samples, tokens, elapsed_us);
        log_line("  run %d: %.1f tok/s", samples.count, rate);
    } while (wants_another_run(meter, &samples));
    struct bench_results *results = meter->results;
    results->prefill[results->prefill_count++] = (struct prefill_result){tokens, rate_of(&samples)};
    return status_ok();
}

/* A context that holds no default length gets a prompt of half its size. */
static struct number_list fitting_defaults(struct bench_results *results) {
    int32_t context = results->subject.context;
    struct number_list lengths = DEFAULT_PROMPTS;
    while (lengths.count > 0 && largest_number(&lengths) >= context)
        results->omitted_from[OMITTED_FOR_CONTEXT] = lengths.items[--lengths.count];
    return lengths.count > 0 ? lengths : (struct number_list){{context / 2}, 1};
}

static struct status measure_prefill(struct meter *meter) {
    struct bench_results *results = meter->results;
    bool is_default = meter->agenda->prompts.count == 0;
    struct number_list lengths = is_default ? fitting_defaults(results) : meter->agenda->prompts;
    /* The first sequence-parallel step loads kernels and connects links. */
    log_line("warming up");
    TRY(time_prompt(meter, MIN(largest_number(&lengths), DEFAULT_SEQUENCE_PARALLEL_ROWS),
                    &(int64_t){0}));
    for (int32_t i = 0; i < lengths.count; i++) {
        if (is_default && i > 0 &&
            lengths.items[i] / results->prefill[i - 1].rate.median > LONGEST_DEFAULT_PROMPT_S) {
            results->omitted_from[OMITTED_FOR_TIME] = lengths.items[i];
            break;
        }
        TRY(measure_prompt(meter, lengths.items[i]));
    }
    return status_ok();
}

/* Each stream's first token comes of its prompt's step, so neither counts as decoding. */
static struct status run_streams(struct meter *meter, struct decode_result *decode,
                                 struct samples *samples) {
    struct burst burst = {meter->prompts.questions, decode->streams, decode->reply_tokens,
                          .seed = 1 + samples->count};
    struct target_counters gained;
    TRY(run_counted(meter, &burst, &gained));
    int64_t elapsed_us = burst.last_token_us - burst.first_token_us;
    double rate = add_sample(samples, decode->streams * (decode->reply_tokens - 1), elapsed_us);
    log_line("  run %d: %.1f tok/s", samples->count, rate);
    decode->was_staggered |= burst.was_staggered;
    decode->steps += MAX(gained.steps, 2) - 1;
    decode->elapsed_us += (uint64_t)elapsed_us;
    decode->drafts_offered += gained.drafts_accepted + gained.drafts_rejected;
    decode->drafts_accepted += gained.drafts_accepted;
    decode->ngram_drafts += gained.ngram_drafts;
    return status_ok();
}

static struct status measure_streams(struct meter *meter, int32_t streams) {
    log_line("measuring decode of %d %s", streams, streams > 1 ? "streams" : "stream");
    /* A graph is recorded the second time that its shape comes. */
    struct burst warm_up = {meter->prompts.questions, streams,
                            .reply_tokens = MIN(meter->reply_tokens, SHORT_REPLY_TOKENS)};
    TRY(run_counted(meter, &warm_up, &(struct target_counters){0}));
    struct decode_result decode = {.streams = streams, .reply_tokens = meter->reply_tokens};
    struct samples samples = {0};
    do
        TRY(run_streams(meter, &decode, &samples));
    while (wants_another_run(meter, &samples));
    decode.rate = rate_of(&samples);
    meter->results->decode[meter->results->decode_count++] = decode;
    return status_ok();
}

/* The prompt is the longest that was measured, or as much of that as one step reads. */
static struct status profile_steps(struct meter *meter) {
    struct bench_results *results = meter->results;
    int32_t reply_tokens = MIN(meter->reply_tokens, SHORT_REPLY_TOKENS);
    int32_t longest = results->prefill[results->prefill_count - 1].tokens;
    int32_t room = MIN(results->subject.chunk, results->subject.context - reply_tokens);
    log_line("profiling a prompt step and decode steps");
    struct token_list prompt = draw_prompt(&meter->prompts, MIN(longest, room));
    struct burst burst = {&prompt, .streams = 1, .reply_tokens = reply_tokens};
    struct status status = meter->target->profile(meter->target, &burst, results->profiles);
    free(prompt.ids);
    return status;
}

static struct status choose_reply_tokens(struct meter *meter) {
    int32_t context = meter->results->subject.context, given = meter->agenda->reply_tokens;
    int32_t room = context - meter->prompts.longest_question;
    meter->reply_tokens = given > 0 ? given : MAX(MIN(DEFAULT_REPLY_TOKENS, room), 2);
    if (meter->reply_tokens > room)
        return status_error(STATUS_EXHAUSTED,
                            "the context of %d tokens cannot hold a question of %d and a reply of "
                            "%d; see --context and --reply-tokens",
                            context, meter->prompts.longest_question, meter->reply_tokens);
    return status_ok();
}

/* The profile comes last, since the scheduler would judge later steps by its slow ones. */
static struct status take_measurements(struct meter *meter) {
    const struct number_list *streams = &meter->agenda->streams;
    TRY(agenda_check_prompts(meter->agenda, meter->results->subject.context));
    TRY(prompts_make(meter->target, largest_number(streams), &meter->prompts));
    TRY(choose_reply_tokens(meter));
    TRY(measure_prefill(meter));
    for (int32_t i = 0; i < streams->count; i++)
        TRY(measure_streams(meter, streams->items[i]));
    return meter->target->profile != NULL ? profile_steps(meter) : status_ok();
}

struct status measure(struct bench_target *target, const struct agenda *agenda,
                      struct bench_results *results) {
    *results = (struct bench_results){.date = time(NULL), .subject = target->subject};
    struct meter meter = {target, agenda, .results = results};
    struct status status = take_measurements(&meter);
    prompts_free(&meter.prompts);
    return status;
}
