#include "coordinator/text/grammar/constraint.h"

#include "coordinator/text/grammar/call_rules.h"

bool constraint_applies(const struct constraint *constraint) {
    return constraint->format.kind != FORMAT_FREE || constrains_calls(constraint->conversation);
}

/* A reply with a format is either that or calls alone, so that any text in it has the format. */
static const char *start_rule(const struct constraint *constraint) {
    const struct conversation *conversation = constraint->conversation;
    bool has_format = constraint->format.kind != FORMAT_FREE;
    if (!offers_tools(conversation))
        return "start: answer\n";
    if (conversation->tool_choice == TOOLS_REQUIRED)
        return has_format ? "start: call+\n" : "start: (call free_text)+\n";
    return has_format ? "start: answer | call+\n" : "start: free_text (call free_text)*\n";
}

static struct status compile_with_calls(struct grammar_compiler *compiler,
                                        const struct constraint *constraint, struct buffer *lark,
                                        struct grammar **grammar) {
    size_t start_bytes = lark->length;
    struct status status = put_call_rules(lark, compiler, constraint->conversation, false);
    if (failed(status) && status.code != STATUS_EXHAUSTED)
        return status;
    if (!failed(status) &&
        !failed(grammar_compile(compiler, lark, constraint->after_reasoning, grammar)))
        return status_ok();
    /* Rules that each fit the library's limits may not fit together, or in the time. */
    lark->length = start_bytes;
    grammar_compiler_reset(compiler);
    TRY(put_call_rules(lark, compiler, constraint->conversation, true));
    return grammar_compile(compiler, lark, constraint->after_reasoning, grammar);
}

struct status constraint_compile(struct grammar_compiler *compiler,
                                 const struct constraint *constraint, struct grammar **grammar,
                                 bool *tools_at_fault) {
    struct buffer lark = {0};
    struct status status = status_ok();
    buffer_append_text(&lark, start_rule(constraint));
    if (constraint->format.kind != FORMAT_FREE) {
        buffer_append_text(&lark, "answer: ");
        status = put_format_item(&lark, compiler, constraint->format);
        buffer_append_text(&lark, "\n");
    }
    *tools_at_fault = !failed(status) && offers_tools(constraint->conversation);
    if (*tools_at_fault)
        status = compile_with_calls(compiler, constraint, &lark, grammar);
    else if (!failed(status))
        status = grammar_compile(compiler, &lark, constraint->after_reasoning, grammar);
    grammar_compiler_reset(compiler);
    buffer_free(&lark);
    return status;
}
