#include <sys/param.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "coordinator/text/grammar/state.h"

/* Once a step's patience is spent, a call still gets more than a usual grammar needs. */
enum { LEAST_WAIT_US = 20 * 1000 };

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
}

/* A process that is too late is given up, and ends once it finds its socket closed. */
static bool receive(struct matcher *matcher, void *bytes, size_t length) {
    struct grammar *grammar = matcher->grammar;
    if (grammar->socket != NO_PROCESS) {
        int64_t *patience_us = &grammar->compiler->patience_us, began_us = monotonic_us();
        bool received = receive_all(grammar->socket, bytes, length,
                                    began_us + MAX(*patience_us, LEAST_WAIT_US));
        *patience_us -= monotonic_us() - began_us;
        if (received)
            return true;
        close(grammar->socket);
        grammar->socket = NO_PROCESS;
    }
    matcher->failure =
        status_error(STATUS_EXHAUSTED,
                     "the constraint is too complex to follow: it takes too long, or over %d MiB",
                     PROCESS_MEMORY_MIB);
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

/* A call that cannot be sent gets no answer, which is how its failure is noticed. */
static void send_call(struct matcher *matcher, enum call_kind kind, int32_t token) {
    struct library_call call = {.kind = kind,
                                .matcher = matcher->remote,
                                .allowed_token = matcher->unsent_token,
                                .token = token};
    matcher->unsent_token = TOKEN_NONE;
    if (matcher->grammar->socket != NO_PROCESS)
        send_all(matcher->grammar->socket, &call, sizeof call);
}

bool matcher_advance(struct matcher *matcher, int32_t token) {
    bool stops = ends_reply(library_of(matcher), token);
    if (matcher->in_reasoning) {
        matcher->in_reasoning = token != matcher->grammar->compiler->reasoning_end;
        return !stops;
    }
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
        if (!await_bytes(grammar->socket, deadline_us))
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
