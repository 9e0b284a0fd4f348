#include <sys/param.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "coordinator/text/grammar/state.h"

/* Once a step's patience is spent, a call still gets more than a usual grammar needs. */
enum { LEAST_WAIT_US = 20 * 1000 };

/* Each token adds this to the time for which its grammar may keep the server waiting. */
enum { TOKEN_ALLOWANCE_US = 10 * 1000 };

/* Most masks take a fifth of this. One in a string of bounded length can take ten times as long. */
enum { QUICK_MASK_US = 250 };

/* The process is not asked what this end knows already: anything about the reasoning, and whether a
 * token is in the last mask. A step under a mask therefore takes one call. */
struct matcher {
    struct grammar *grammar;
    struct matcher *next;        /* of the same grammar */
    struct llg_matcher *remote;  /* NULL until the first call */
    int32_t unsent_token;        /* was taken by the mask, and goes with the next call */
    bool in_reasoning, has_mask; /* The mask is for the next token. */
    struct status failure;
    uint32_t mask[];
};

struct matcher *matcher_create(struct grammar *grammar) {
    struct matcher *matcher =
        allocate(1, sizeof *matcher + mask_bytes(&grammar->compiler->library));
    matcher->grammar = grammar;
    matcher->next = grammar->matchers;
    matcher->unsent_token = TOKEN_NONE;
    matcher->in_reasoning = grammar->after_reasoning;
    grammar->matchers = matcher;
    grammar->users++;
    return matcher;
}

void grammar_free(struct grammar *grammar) {
    if (grammar == NULL || --grammar->users > 0)
        return;
    if (grammar->socket != NO_PROCESS)
        close(grammar->socket);
    for (struct matcher *matcher = grammar->matchers, *next; matcher != NULL; matcher = next) {
        next = matcher->next;
        free(matcher);
    }
    free(grammar);
}

void matcher_free(struct matcher *matcher) {
    if (matcher != NULL)
        grammar_free(matcher->grammar);
}

static const struct grammar_library *library_of(const struct matcher *matcher) {
    return &matcher->grammar->compiler->library;
}

int32_t matcher_mask_words(const struct matcher *matcher) {
    return (int32_t)(mask_bytes(library_of(matcher)) / sizeof *matcher->mask);
}

void grammar_compiler_begin_step(struct grammar_compiler *compiler, int32_t patience_ms) {
    compiler->step_began_us = monotonic_us();
    compiler->patience_us = patience_ms * 1000L;
    compiler->waited_us = 0;
}

/* A process that is given up ends once it finds its socket closed. */
static void give_up(struct grammar *grammar, struct status cause) {
    close(grammar->socket);
    grammar->socket = NO_PROCESS;
    grammar->loss = cause;
}

/* Without this bound, a grammar that stays within each step's patience could slow every step. */
static int64_t allowance_left_us(const struct grammar *grammar) {
    return grammar->compiler->patience_us + grammar->checked_tokens * TOKEN_ALLOWANCE_US -
           grammar->waited_us;
}

static void count_wait(struct grammar *grammar, int64_t waited_us) {
    struct grammar_compiler *compiler = grammar->compiler;
    if (grammar->step_began_us != compiler->step_began_us)
        grammar->step_waited_us = 0;
    grammar->step_began_us = compiler->step_began_us;
    grammar->step_waited_us += waited_us;
    grammar->waited_us += waited_us;
    compiler->waited_us += waited_us;
}

/* A grammar is not to blame for being late in the short wait that others have left it. */
static struct status explain_silence(const struct grammar *grammar, bool is_late) {
    if (is_late && allowance_left_us(grammar) > 0 &&
        grammar->step_waited_us < grammar->compiler->patience_us / 2)
        return status_error(STATUS_ABORTED,
                            "the server is busy with other requests' constraints; try again later");
    return status_error(
        STATUS_EXHAUSTED,
        "the constraint is too complex to follow: it takes too long, or over %d MiB",
        PROCESS_MEMORY_MIB);
}

static bool receive(struct matcher *matcher, void *bytes, size_t length) {
    struct grammar *grammar = matcher->grammar;
    if (grammar->socket != NO_PROCESS) {
        const struct grammar_compiler *compiler = grammar->compiler;
        int64_t left_us =
            MIN(compiler->patience_us - compiler->waited_us, allowance_left_us(grammar));
        int64_t began_us = monotonic_us(), deadline_us = began_us + MAX(left_us, LEAST_WAIT_US);
        bool received = receive_all(grammar->socket, bytes, length, deadline_us);
        int64_t ended_us = monotonic_us();
        count_wait(grammar, ended_us - began_us);
        if (received)
            return true;
        give_up(grammar, explain_silence(grammar, ended_us >= deadline_us));
    }
    matcher->failure = grammar->loss;
    return false;
}

/* Returns whether the call's token was taken. */
static bool receive_answer(struct matcher *matcher) {
    struct library_answer answer;
    if (!receive(matcher, &answer, sizeof answer))
        return false;
    matcher->remote = answer.matcher;
    matcher->failure = answer.status;
    return answer.taken;
}

static void collect_awaited_mask(struct grammar *grammar) {
    struct matcher *matcher = grammar->awaited;
    if (matcher == NULL)
        return;
    grammar->awaited = NULL;
    receive_answer(matcher);
    matcher->has_mask = receive(matcher, matcher->mask, mask_bytes(library_of(matcher)));
}

/* A process meets no limit between calls, so one that has gone by now was killed from outside. */
static void send_call(struct matcher *matcher, enum call_kind kind, int32_t token) {
    struct library_call call = {.kind = kind,
                                .matcher = matcher->remote,
                                .allowed_token = matcher->unsent_token,
                                .token = token};
    matcher->unsent_token = TOKEN_NONE;
    struct grammar *grammar = matcher->grammar;
    if (grammar->socket != NO_PROCESS && !send_all(grammar->socket, &call, sizeof call))
        give_up(grammar,
                status_error(STATUS_ABORTED,
                             "the process that followed the constraint was killed; try again"));
}

bool matcher_advance(struct matcher *matcher, int32_t token) {
    bool stops = ends_reply(library_of(matcher), token);
    if (matcher->in_reasoning) {
        matcher->in_reasoning = token != matcher->grammar->compiler->reasoning_end;
        return !stops;
    }
    matcher->grammar->checked_tokens++;
    collect_awaited_mask(matcher->grammar);
    if (failed(matcher->failure))
        return false;
    if (!matcher->has_mask) {
        send_call(matcher, CALL_ADVANCE, token);
        return receive_answer(matcher);
    }
    bool allowed = token / MASK_WORD_BITS < matcher_mask_words(matcher) &&
                   (matcher->mask[token / MASK_WORD_BITS] >> token % MASK_WORD_BITS & 1);
    if (allowed && !stops) {
        matcher->unsent_token = token;
        matcher->has_mask = false;
    }
    return allowed;
}

static bool lacks_mask(const struct matcher *matcher) {
    return !matcher->in_reasoning && !matcher->has_mask && !failed(matcher->failure);
}

/* A process has one call at a time, so a request's other choices ask when their masks are due. */
void matcher_prefetch_mask(struct matcher *matcher) {
    if (!lacks_mask(matcher) || matcher->grammar->awaited != NULL)
        return;
    send_call(matcher, CALL_MASK, TOKEN_NONE);
    matcher->grammar->awaited = matcher;
}

bool matcher_has_quick_mask(struct matcher *matcher) {
    struct grammar *grammar = matcher->grammar;
    int64_t deadline_us = grammar->compiler->step_began_us + QUICK_MASK_US;
    while (lacks_mask(matcher) && grammar->socket != NO_PROCESS) {
        matcher_prefetch_mask(matcher);
        if (grammar->socket != NO_PROCESS && !await_bytes(grammar->socket, deadline_us))
            return false;
        collect_awaited_mask(grammar);
    }
    return true;
}

void matcher_fill_mask(struct matcher *matcher, uint32_t *mask) {
    size_t bytes = mask_bytes(library_of(matcher));
    while (lacks_mask(matcher)) {
        matcher_prefetch_mask(matcher);
        collect_awaited_mask(matcher->grammar);
    }
    if (matcher->in_reasoning || failed(matcher->failure))
        memset(mask, 0xFF, bytes);
    else
        memcpy(mask, matcher->mask, bytes);
    if (matcher->in_reasoning)
        set_stop_bits(library_of(matcher), mask, false);
}

struct status matcher_failure(const struct matcher *matcher) {
    return failed(matcher->failure)
               ? matcher->failure
               : status_error(STATUS_INVALID, "the constraint allows no token at this point");
}
