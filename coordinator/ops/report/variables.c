#include "coordinator/ops/report/variables.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/trim.h"
#include "coordinator/ops/report/text.h"

#define LIBRARY_VARIABLES "^(NCCL|CUDA)_|^HF_(HOME|HUB_CACHE)$"

/* These are flags of the worker and of `doctor` that `serve` does not have. */
static const char *const OTHER_FLAGS[] = {"coordinator",  "gpu",        "system-root",
                                          "allow-faults", "kernels",    "wait",
                                          "hash",         "llguidance", NULL};

static struct variable *add(struct variables *variables, struct variable variable) {
    variables->items = reallocate(variables->items, (size_t)variables->count + 1, sizeof variable);
    variables->items[variables->count] = variable;
    return &variables->items[variables->count++];
}

static const char *unquote(char *value) {
    size_t length = strlen(value);
    if (length < 2 || strchr("\"'", value[0]) == NULL || value[length - 1] != value[0])
        return value;
    value[length - 1] = '\0';
    return value + 1;
}

/* `text` is NAME=VALUE, and is cut in place. */
static void take_assignment(struct variables *variables, enum origin origin, char *text,
                            int32_t line) {
    struct variable *variable = add(variables, (struct variable){origin, .line = line});
    char *name = strsep(&text, "=");
    if (text == NULL || !matches("^[A-Za-z_][A-Za-z0-9_]*$", name = trim(name)))
        return;
    variable->name = copy_text(name);
    variable->value = copy_text(origin == FROM_FILE ? unquote(trim(text)) : trim(text));
}

void variables_take_environment(struct variables *variables) {
    for (char **entry = environ; *entry != NULL; entry++) {
        char *text = copy_text(*entry);
        take_assignment(variables, FROM_ENVIRONMENT, text, 0);
        free(text);
    }
}

void variables_take_flag(struct variables *variables, const char *flag, const char *value) {
    char *text = copy_text(value);
    const struct variable *variable =
        add(variables, (struct variable){FROM_FLAG, .name = copy_text(option_variable(flag).text),
                                         .value = copy_text(trim(text))});
    INVARIANT(setenv(variable->name, variable->value, true) == 0);
    free(text);
}

/* As in systemd, the last line for a name wins. */
static void export_file(const struct variables *variables) {
    for (int32_t i = variables->count; i-- > 0;) {
        const struct variable *variable = &variables->items[i];
        if (variable->origin == FROM_FILE && variable->name != NULL)
            INVARIANT(setenv(variable->name, variable->value, false) == 0);
    }
}

void variables_take_file(struct variables *variables, const char *path) {
    char *text;
    variables->file = path;
    variables->file_outcome = read_file_end(path, &text);
    if (failed(variables->file_outcome))
        return;
    int32_t number = 1;
    for (char *rest = text; rest != NULL; number++) {
        char *line = trim(strsep(&rest, "\n"));
        if (line[0] != '\0' && line[0] != '#' && line[0] != ';')
            take_assignment(variables, FROM_FILE, line, number);
    }
    free(text);
    export_file(variables);
}

const char *flag_value(const char *flag, const char *otherwise) {
    const char *value = getenv(option_variable(flag).text);
    return value != NULL && value[0] != '\0' ? value : otherwise;
}

static bool is_harmless(const struct variables *variables, const char *name) {
    for (const struct option_spec *flag = variables->serve_flags; flag->name != NULL; flag++)
        if (strcmp(option_variable(flag->name).text, name) == 0)
            return strcmp(flag->name, "api-key") != 0;
    for (const char *const *flag = OTHER_FLAGS; *flag != NULL; flag++)
        if (strcmp(option_variable(*flag).text, name) == 0)
            return true;
    return matches(LIBRARY_VARIABLES, name);
}

static bool is_relevant(const struct variable *variable) {
    return variable->origin != FROM_ENVIRONMENT ||
           (variable->name != NULL && matches("^LOCKSTEP_|" LIBRARY_VARIABLES, variable->name));
}

static void print_origin(const struct variables *variables, enum origin origin, FILE *out) {
    int32_t printed = 0;
    for (int32_t i = 0; i < variables->count; i++) {
        const struct variable *variable = &variables->items[i];
        if (variable->origin != origin || !is_relevant(variable))
            continue;
        printed++;
        if (variable->name == NULL)
            fprintf(out, "  line %d is not NAME=VALUE\n", variable->line);
        else if (variable->value[0] == '\0' || is_harmless(variables, variable->name))
            fprintf(out, "  %s=%s\n", variable->name, variable->value);
        else
            fprintf(out, "  %s=" WITHHELD "\n", variable->name);
    }
    if (printed == 0)
        fputs("  none\n", out);
}

void variables_print(const struct variables *variables, FILE *out) {
    fputs("Flags, as their variables:\n", out);
    print_origin(variables, FROM_FLAG, out);
    fputs("The environment:\n", out);
    print_origin(variables, FROM_ENVIRONMENT, out);
    if (failed(variables->file_outcome)) {
        fprintf(out, "No settings file is used: %s\n", variables->file_outcome.message);
        return;
    }
    fprintf(out, "%s, without its comments:\n", variables->file);
    print_origin(variables, FROM_FILE, out);
}

void variables_free(struct variables *variables) {
    for (int32_t i = 0; i < variables->count; i++) {
        free(variables->items[i].name);
        free(variables->items[i].value);
    }
    free(variables->items);
}
