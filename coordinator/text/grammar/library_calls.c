#include "coordinator/text/grammar/library_calls.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "coordinator/text/grammar/bounded_process.h"

bool ends_reply(const struct grammar_library *library, int32_t token) {
    for (int32_t i = 0; i < library->stop_count; i++)
        if (library->stop_tokens[i] == (uint32_t)token)
            return true;
    return false;
}

size_t mask_bytes(const struct grammar_library *library) {
    int32_t words = (tokenizer_count(library->tokenizer) + MASK_WORD_BITS - 1) / MASK_WORD_BITS;
    return (size_t)words * sizeof(uint32_t);
}

void set_stop_bits(const struct grammar_library *library, uint32_t *mask, bool allowed) {
    for (int32_t i = 0; i < library->stop_count; i++) {
        uint32_t *word = &mask[library->stop_tokens[i] / MASK_WORD_BITS];
        uint32_t bit = UINT32_C(1) << library->stop_tokens[i] % MASK_WORD_BITS;
        *word = allowed ? *word | bit : *word & ~bit;
    }
}

/* The library is given no tokenizer of ours. With one it would allow only the usual spelling of
 * fixed text in its masks, while still accepting any other, and the two must agree. */
static struct status load_vocabulary(struct grammar_library *library) {
    int32_t count = tokenizer_count(library->tokenizer);
    uint32_t *lengths = allocate((size_t)count, sizeof *lengths);
    struct buffer bytes = {0};
    for (int32_t id = 0; id < count; id++) {
        struct token token = tokenizer_token(library->tokenizer, id);
        size_t start = bytes.length;
        if (token.added || token.length == 0 || ends_reply(library, id))
            buffer_append_text(&bytes, LLG_MARKER_PREFIX);
        buffer_append(&bytes, token.bytes, token.length);
        lengths[id] = (uint32_t)(bytes.length - start);
    }
    struct llg_tokenizer_init init = {.struct_bytes = sizeof init,
                                      .token_count = (uint32_t)count,
                                      .token_lengths = lengths,
                                      .token_bytes = bytes.bytes,
                                      .tokenizes_greedily = true,
                                      .first_stop_token = library->stop_tokens[0],
                                      .more_stop_tokens = library->stop_tokens + 1,
                                      .more_stop_token_count = (uint32_t)library->stop_count - 1};
    char error[STATUS_MESSAGE_BYTES] = "";
    library->vocabulary = library->llguidance.new_tokenizer_v2(&init, error, sizeof error);
    free(lengths);
    buffer_free(&bytes);
    if (library->vocabulary == NULL)
        return status_error(STATUS_IO, "llguidance does not take the model's tokens: %s", error);
    return status_ok();
}

struct status grammar_library_load(struct grammar_library *library) {
    if (library->vocabulary != NULL)
        return status_ok();
    if (library->stop_count == 0)
        return status_error(STATUS_IO, "the model has no stop token to end a constrained reply");
    TRY(llguidance_load(&library->llguidance));
    TRY(load_vocabulary(library));
    library->llguidance.constraint_init_set_defaults(&library->settings, library->vocabulary);
    /* The library's logs and long errors quote the client's text, which stays out of our log. */
    library->settings.buffer_log_level = library->settings.stderr_log_level = 0;
    library->settings.limits.verbose_errors = false;
    return status_ok();
}

void grammar_library_free(struct grammar_library *library) {
    if (library->vocabulary != NULL)
        library->llguidance.free_tokenizer(library->vocabulary);
}

/* The rest of this file runs in a grammar's process, whose end frees its matchers. */
struct service {
    const struct grammar_library *library;
    struct llg_matcher *start; /* of the compiled grammar */
    size_t inherited_bytes;
    struct library_answer *answer;
    uint32_t *mask; /* lies right after the answer, so that one write sends both */
};

static struct status compute_mask(const struct service *service, struct llg_matcher *matcher) {
    const struct llguidance *llguidance = &service->library->llguidance;
    size_t bytes = mask_bytes(service->library);
    if (llguidance->matcher_compute_mask_into(matcher, service->mask, bytes) == 0) {
        set_stop_bits(service->library, service->mask, llguidance->matcher_is_accepting(matcher));
        for (size_t i = 0; i < bytes / sizeof *service->mask; i++)
            if (service->mask[i] != 0)
                return status_ok();
    }
    const char *error = llguidance->matcher_get_error(matcher);
    if (error != NULL && strstr(error, "NoExtension") == NULL)
        return status_error(STATUS_EXHAUSTED, "the constraint is too complex to follow: %s", error);
    return status_error(STATUS_INVALID, "the constraint allows no token at this point");
}

/* A token is tried before it is fed, because the library's errors are permanent. A stop token is
 * never fed: after a complete grammar, the library takes that for an error. */
static bool advance(const struct grammar_library *library, struct llg_matcher *matcher,
                    int32_t token) {
    uint32_t id = (uint32_t)token;
    if (ends_reply(library, token))
        return library->llguidance.matcher_is_accepting(matcher);
    return library->llguidance.matcher_validate_tokens(matcher, &id, 1) == 1 &&
           library->llguidance.matcher_consume_token(matcher, id) == 0;
}

static void move_matcher(struct service *service, const struct library_call *call) {
    const struct llguidance *llguidance = &service->library->llguidance;
    struct library_answer *answer = service->answer;
    limit_processor_time(TOKEN_CALL_MS);
    answer->matcher =
        call->matcher != NULL ? call->matcher : llguidance->clone_matcher(service->start);
    if (call->allowed_token != TOKEN_NONE)
        llguidance->matcher_consume_token(answer->matcher, (uint32_t)call->allowed_token);
    if (call->kind == CALL_MASK)
        answer->status = compute_mask(service, answer->matcher);
    else
        answer->taken = advance(service->library, answer->matcher, call->token);
}

static struct status check(const struct grammar_library *library, const char *syntax,
                           const char *source) {
    char message[STATUS_MESSAGE_BYTES] = "";
    if (library->llguidance.validate_grammar(&library->settings, syntax, source, message,
                                             sizeof message) >= 0)
        return status_ok(); /* The message is a warning at most. */
    return status_error(STATUS_UNSUPPORTED, "%s", message);
}

/* The first mask shows whether the grammar allows anything, and warms the lexer for the clones. */
static struct status compile(struct service *service, const char *source) {
    const struct grammar_library *library = service->library;
    service->start = library->llguidance.new_matcher(&library->settings, "lark", source);
    const char *error = library->llguidance.matcher_get_error(service->start);
    if (error != NULL)
        return status_error(STATUS_UNSUPPORTED, "%s", error);
    TRY(compute_mask(service, service->start));
    size_t bytes = anonymous_resident_bytes();
    service->answer->grown_bytes = bytes - MIN(bytes, service->inherited_bytes);
    return status_ok();
}

static void answer_call(struct service *service, const struct library_call *call,
                        const char *source) {
    *service->answer = (struct library_answer){0};
    if (call->kind == CALL_ADVANCE || call->kind == CALL_MASK)
        move_matcher(service, call);
    else if (call->kind == CALL_COMPILE)
        service->answer->status = compile(service, source);
    else
        service->answer->status =
            check(service->library, call->kind == CALL_CHECK_LARK ? "lark" : "json_schema", source);
}

void serve_library_calls(const void *context, int socket) {
    struct service service = {.library = context, .inherited_bytes = anonymous_resident_bytes()};
    size_t longest_answer = sizeof *service.answer + mask_bytes(service.library);
    service.answer = allocate(1, longest_answer);
    service.mask = (uint32_t *)(service.answer + 1);
    limit_processor_time(COMPILE_SECONDS * 1000);
    struct library_call call;
    for (bool open = true; open && receive_all(socket, &call, sizeof call, NO_DEADLINE);) {
        char *source = allocate((size_t)call.source_bytes + 1, 1);
        open = receive_all(socket, source, call.source_bytes, NO_DEADLINE);
        if (open) {
            answer_call(&service, &call, source);
            open = send_all(socket, service.answer,
                            call.kind == CALL_MASK ? longest_answer : sizeof *service.answer);
        }
        free(source);
    }
    free(service.answer);
}
