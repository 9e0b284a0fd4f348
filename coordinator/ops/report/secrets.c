#include "coordinator/ops/report/secrets.h"

#include <regex.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/trim.h"
#include "coordinator/ops/report/text.h"
#include "proto/cluster_key.h"

/* Striking a value such as "1" would ruin the report, and show what the value is. */
enum { LEAST_SECRET_BYTES = 4 };

/* LOCKSTEP_MAX_TOKENS and LOCKSTEP_TOKEN_BUDGET must not match. LOCKSTEP_SYSTEM is a prompt. */
static const char SECRET_NAME[] = "(KEY|TOKEN)$|SECRET|PASSW|CREDENTIAL|^LOCKSTEP_SYSTEM$";

/* Someone may write settings on one line as in a shell, or leave a key in a comment after a value.
 * The second group is the secret. */
static const char INNER_SECRET[] = "(KEY=|TOKEN=|--api-key[= ])[\"']?([^ \t\"']+)";

/* All secrets are marked before any is struck, since one may overlap another. */
struct marks {
    const struct buffer *text;
    bool *is_secret; /* for each byte */
};

static void mark(struct marks *marks, const char *secret) {
    const struct buffer *text = marks->text;
    size_t length = strlen(secret);
    for (size_t at = 0; length >= LEAST_SECRET_BYTES && at + length <= text->length; at++)
        if (text->bytes[at] == secret[0] && memcmp(text->bytes + at, secret, length) == 0)
            memset(marks->is_secret + at, true, length);
}

/* The setting should name a file, but the key itself may have been pasted there. */
static void mark_cluster_key(struct marks *marks, const char *setting) {
    struct stat facts;
    char *content;
    if (stat(setting, &facts) != 0) {
        if (strlen(setting) == KEY_TEXT_BYTES - 1)
            mark(marks, setting);
    } else if (S_ISREG(facts.st_mode) && !failed(read_file_end(setting, &content))) {
        mark(marks, trim(content));
        free(content);
    }
}

static void mark_inner_secrets(struct marks *marks, const char *value) {
    regex_t pattern;
    INVARIANT(regcomp(&pattern, INNER_SECRET, REG_EXTENDED) == 0);
    for (regmatch_t groups[3]; regexec(&pattern, value, 3, groups, 0) == 0;
         value += groups[2].rm_eo) {
        char *secret =
            strndup(value + groups[2].rm_so, (size_t)(groups[2].rm_eo - groups[2].rm_so));
        INVARIANT(secret != NULL);
        mark(marks, secret);
        free(secret);
    }
    regfree(&pattern);
}

void withhold_secrets(const struct variables *variables, struct buffer *text) {
    struct marks marks = {text, allocate(text->length, sizeof(bool))};
    for (int32_t i = 0; i < variables->count; i++) {
        const struct variable *variable = &variables->items[i];
        if (variable->name == NULL)
            continue;
        mark_inner_secrets(&marks, variable->value);
        if (strcmp(variable->name, "LOCKSTEP_KEY") == 0)
            mark_cluster_key(&marks, variable->value);
        else if (matches(SECRET_NAME, variable->name))
            mark(&marks, variable->value);
    }
    struct buffer rest = {0};
    for (size_t at = 0; at < text->length; at++) {
        if (!marks.is_secret[at])
            buffer_append(&rest, &text->bytes[at], 1);
        else if (at == 0 || !marks.is_secret[at - 1])
            buffer_append_text(&rest, WITHHELD);
    }
    free(marks.is_secret);
    buffer_free(text);
    *text = rest;
}
