/* These tests play a grammar's process, to see who is blamed when it does not answer. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/testing.h"
#include "coordinator/text/grammar/state.h"

enum { LONG_PATIENCE_MS = 1000 * 1000 };

static struct grammar_compiler compiler;

struct subject {
    struct grammar *grammar;
    int process; /* is the end of the socket that the process would have */
};

static struct subject open_subject(void) {
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct grammar *grammar = allocate(1, sizeof *grammar);
    *grammar = (struct grammar){.compiler = &compiler, .socket = ends[0], .users = 1};
    return (struct subject){grammar, ends[1]};
}

/* Frees the subject, once two of its choices have failed for the same reason. */
static void assert_ends_with(struct subject subject, enum status_code code) {
    for (int32_t choice = 0; choice < 2; choice++) {
        struct matcher *matcher = matcher_create(subject.grammar);
        assert_false(matcher_advance(matcher, 1));
        assert_int_equal(matcher_failure(matcher).code, code);
        matcher_free(matcher);
    }
    grammar_free(subject.grammar);
    close(subject.process);
}

TEST(a_grammar_is_blamed_for_a_spent_step_only_if_it_spent_it) {
    grammar_compiler_begin_step(&compiler, 30);
    assert_ends_with(open_subject(), STATUS_EXHAUSTED);
    grammar_compiler_begin_step(&compiler, LONG_PATIENCE_MS);
    compiler.waited_us = compiler.patience_us;
    assert_ends_with(open_subject(), STATUS_ABORTED);
}

TEST(a_new_step_does_not_renew_a_grammars_own_allowance) {
    grammar_compiler_begin_step(&compiler, LONG_PATIENCE_MS);
    struct subject subject = open_subject();
    subject.grammar->waited_us = compiler.patience_us;
    assert_ends_with(subject, STATUS_EXHAUSTED);
}

TEST(a_grammar_is_blamed_for_the_end_of_its_process_only_during_a_call) {
    grammar_compiler_begin_step(&compiler, LONG_PATIENCE_MS);
    struct subject during = open_subject(), before = open_subject();
    shutdown(during.process, SHUT_WR);
    assert_ends_with(during, STATUS_EXHAUSTED);
    shutdown(before.process, SHUT_RDWR);
    assert_ends_with(before, STATUS_ABORTED);
}

int main(void) {
    struct tokenizer *tokenizer;
    INVARIANT(!failed(tokenizer_load("deploy/demo", &tokenizer)));
    compiler.library.tokenizer = tokenizer;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_grammar_is_blamed_for_a_spent_step_only_if_it_spent_it),
        cmocka_unit_test(a_new_step_does_not_renew_a_grammars_own_allowance),
        cmocka_unit_test(a_grammar_is_blamed_for_the_end_of_its_process_only_during_a_call),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tokenizer_free(tokenizer);
    return failures;
}
