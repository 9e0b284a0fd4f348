/* The grammar of a whole reply: its format, its calls, or a choice between the two. */
#ifndef COORDINATOR_TEXT_GRAMMAR_CONSTRAINT_H
#define COORDINATOR_TEXT_GRAMMAR_CONSTRAINT_H

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/grammar/output_format.h"

struct constraint {
    struct output_format format;
    const struct conversation *conversation; /* it has no tools for a plain completion */
    bool after_reasoning;                    /* the reply begins in its reasoning */
};

/* Whether there is anything to enforce. */
bool constraint_applies(const struct constraint *constraint);

/* The constraint applies. After a failure, `*tools_at_fault` says whether its cause is in the tools
 * or in the format. The caller owns `*grammar`. */
struct status constraint_compile(struct grammar_compiler *compiler,
                                 const struct constraint *constraint, struct grammar **grammar,
                                 bool *tools_at_fault);

#endif
