#include "coordinator/text/grammar/output_format.h"

#include "coordinator/text/grammar/lark.h"
#include "coordinator/text/grammar/schema.h"

static struct status check_size(const struct buffer *source) {
    if (source->length > MAX_SOURCE_BYTES)
        return status_error(STATUS_EXHAUSTED, "it makes a grammar of over %d KiB",
                            MAX_SOURCE_BYTES >> 10);
    return status_ok();
}

/* The choices make one terminal, since the parser limits how many it may choose among. */
static void put_choices(struct buffer *out, const json_t *choices) {
    buffer_append_text(out, "start: CHOICE\nCHOICE: ");
    for (size_t i = 0; i < json_array_size(choices); i++) {
        const json_t *choice = json_array_get(choices, i);
        buffer_append_text(out, i > 0 ? "|" : "");
        put_lark_literal(out, json_string_value(choice), json_string_length(choice));
    }
}

static void put_own_grammar(struct buffer *out, struct output_format format) {
    if (format.kind == FORMAT_LARK) {
        buffer_append(out, json_string_value(format.source), json_string_length(format.source));
    } else if (format.kind == FORMAT_CHOICE) {
        put_choices(out, format.source);
    } else {
        buffer_append_text(out, "start: ");
        put_lark_regex(out, format.source);
    }
}

struct status put_format_item(struct buffer *out, struct grammar_compiler *compiler,
                              struct output_format format) {
    INVARIANT(format.kind != FORMAT_FREE);
    if (format.kind == FORMAT_SCHEMA) {
        TRY(check_schema(compiler, format.source));
        put_schema_item(out, format.source, format.source, SPACING_FREE);
        return status_ok();
    }
    /* Checking it alone keeps the line numbers of an error the client's own. */
    struct buffer own = {0};
    put_own_grammar(&own, format);
    struct status status = check_size(&own);
    if (!failed(status))
        status = grammar_check(compiler, SYNTAX_LARK, &own);
    if (!failed(status)) {
        buffer_append_text(out, "%lark {\n");
        buffer_append_buffer(out, &own);
        buffer_append_text(out, "\n}");
    }
    buffer_free(&own);
    return status;
}
