/* Lark rules for calls in GLM's format:
 *
 *     <tool_call>name<arg_key>key</arg_key><arg_value>value</arg_value>...</tool_call>
 *
 * Each tag is the model's token, and not its letters, as the reply parser also has it. */
#ifndef COORDINATOR_TEXT_GRAMMAR_CALL_RULES_H
#define COORDINATOR_TEXT_GRAMMAR_CALL_RULES_H

#include "coordinator/text/chat/conversation.h"
#include "coordinator/text/grammar/grammar.h"

/* All the calls of one request may make this much Lark. */
enum { MAX_CALL_RULES_BYTES = 4 << 20 };

/* Whether the conversation demands a call, or offers a tool whose calls must fit a grammar. */
bool constrains_calls(const struct conversation *conversation);

/* Defines two rules:
 *
 *     call        a whole call to one of the tools
 *     free_text   any text, with any of the model's markers that cannot begin or end a call
 *
 * It fails only for a strict tool. Another is held to its schema or grammar where that is asked for
 * and possible, and otherwise only to the format. With `only_strict`, that is not tried. */
struct status put_call_rules(struct buffer *out, struct grammar_compiler *compiler,
                             const struct conversation *conversation, bool only_strict);

#endif
