#include "coordinator/ops/report/recent_log.h"

#include <regex.h>

#include "base/alloc.h"
#include "base/trim.h"
#include "coordinator/ops/report/command.h"
#include "coordinator/ops/report/text.h"

/* A line may begin with a time, and then with the journal's host and process. */
#define TIME "(\\[?([A-Z][a-z]{2} +)?[0-9][-0-9TZ:.,+ ]*[0-9Z]\\]? )?"
#define PREFIX "^" TIME "([^ ]+ [^ ]+\\[[0-9]+\\]: " TIME ")?"

/* The dynamic loader names a program by its path, and systemd by its unit. */
static const char KNOWN_LINE[] = PREFIX "((/[^ ]*/)?lockstep(-[a-z]+)?(\\.service)?: "
                                        "|[a-z_/0-9]+\\.[chu]+:[0-9]+: broken invariant: "
                                        "|[^ ]+:[0-9]+:[0-9]+ \\[[0-9]+\\] ([^ ]+ )?NCCL [A-Z]+ "
                                        "|[^ ]+ systemd\\[[0-9]+\\]: )";

/* The second group is the path. It may hold spaces, and imitate what follows it. */
static const char REQUEST_LINE[] = "lockstep: ([A-Z]+) (.*) [0-9]{3} in [0-9]+ ms";

struct sieve {
    const struct log_config *config;
    regex_t known_line, request_line;
};

static void print_line(const struct sieve *sieve, char *line, FILE *out) {
    regmatch_t groups[3];
    if (regexec(&sieve->request_line, line, 3, groups, 0) != 0) {
        fprintf(out, "%s\n", line);
        return;
    }
    const char *path = line + groups[2].rm_so, *rest = line + groups[2].rm_eo + 1;
    line[groups[2].rm_eo] = '\0';
    const char *route = sieve->config->find_route(path);
    fprintf(out, "%.*s%s%s %s\n", (int)groups[2].rm_so, line, route != NULL ? route : "",
            route != NULL && strcmp(route, path) == 0 ? "" : WITHHELD, rest);
}

/* The text is read from its end, and is cut in place. */
static void print_end(const struct sieve *sieve, char *text, FILE *out) {
    char **kept = allocate((size_t)sieve->config->lines, sizeof *kept);
    int32_t count = 0, strangers = 0;
    for (char *end = text + strlen(text); end != NULL && count < sieve->config->lines;) {
        end = memrchr(text, '\n', (size_t)(end - text));
        char *line = trim(end != NULL ? end + 1 : text);
        if (regexec(&sieve->known_line, line, 0, NULL, 0) == 0)
            kept[count++] = line;
        else
            strangers += line[0] != '\0';
        if (end != NULL)
            *end = '\0';
    }
    if (count == 0 && strangers == 0)
        fputs("It is empty.\n", out);
    while (count > 0)
        print_line(sieve, kept[--count], out);
    if (strangers > 0)
        fprintf(out, "Lines left out, as not Lockstep's, NCCL's or systemd's: %d\n", strangers);
    free(kept);
}

static void print_file(const struct sieve *sieve, const char *path, FILE *out) {
    char *text;
    fprintf(out, "\nThe end of %s:\n", path);
    struct status status = read_file_end(path, &text);
    if (failed(status)) {
        print_gap(out, status);
        return;
    }
    print_end(sieve, text, out);
    free(text);
}

/* Each service gets its own lines, so that one which restarts again and again hides nothing. */
static void print_journal(const struct sieve *sieve, const char *unit, FILE *out) {
    char lines[32];
    snprintf(lines, sizeof lines, "--lines=%d", sieve->config->lines);
    const char *words[] = {"journalctl", "--no-pager", "--quiet", "--output=short-iso",
                           lines,        "--unit",     unit,      NULL};
    struct command_result result = run_command("journalctl", words, TOOL_LIMIT_S);
    fprintf(out, "\nThe journal of %s:\n%s", unit, result.errors);
    if (result.output[0] != '\0')
        print_end(sieve, result.output, out);
    else if (failed(result.ending))
        print_gap(out, status_error(STATUS_IO, "%.400s; give --log FILE", result.ending.message));
    else
        print_gap(out, status_error(STATUS_IO, "it shows no entries; if the service has run here, "
                                               "use sudo, or else give --log FILE"));
    command_result_free(&result);
}

static void print_kernel_log(FILE *out) {
    static const char *const WORDS[] = {"journalctl",         "--no-pager", "--quiet",
                                        "--output=short-iso", "--dmesg",    "--priority=warning",
                                        "--lines=500",        NULL};
    struct command_result result = run_command("journalctl", WORDS, TOOL_LIMIT_S);
    fputs("\nThe kernel's warnings about the GPU, the links and memory, if there are any:\n", out);
    print_matching_lines("NVRM|mlx5|Out of memory", result.output, out);
    if (failed(result.ending))
        print_gap(out, result.ending);
    command_result_free(&result);
}

void print_recent_log(const struct log_config *config, FILE *out) {
    struct sieve sieve = {.config = config};
    INVARIANT(regcomp(&sieve.known_line, KNOWN_LINE, REG_EXTENDED | REG_NOSUB) == 0);
    INVARIANT(regcomp(&sieve.request_line, REQUEST_LINE, REG_EXTENDED) == 0);
    for (int32_t i = 0; i < config->files.count; i++)
        print_file(&sieve, config->files.items[i], out);
    if (config->files.count == 0) {
        print_journal(&sieve, "lockstep-coordinator.service", out);
        print_journal(&sieve, "lockstep-worker.service", out);
        print_kernel_log(out);
    }
    regfree(&sieve.known_line);
    regfree(&sieve.request_line);
}
