#include "coordinator/ops/report/report.h"

#include <ctype.h>
#include <signal.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/utf8.h"
#include "base/version.h"
#include "coordinator/ops/report/checks.h"
#include "coordinator/ops/report/command.h"
#include "coordinator/ops/report/recent_log.h"
#include "coordinator/ops/report/secrets.h"
#include "coordinator/ops/report/server_state.h"
#include "coordinator/ops/spelling.h"

enum { REPORT_FORMAT = 1 };

static void begin_section(const char *title, FILE *out) {
    fprintf(out, "\n== %s ==\n", title);
}

static void print_heading(FILE *out) {
    fprintf(out, "Lockstep report, format %d, made at %s by lockstep %s\n", REPORT_FORMAT,
            spell_date(time(NULL), DATE_FOR_SCRIPTS).text, spell_version().text);
}

static void print_build(const struct report_config *config, FILE *out) {
    const char *programs[] = {config->program, config->worker_program};
    for (size_t i = 0; i < sizeof programs / sizeof *programs; i++) {
        fprintf(out, "%s: ", programs[i]);
        print_command("the program", (const char *[]){programs[i], "--version", NULL}, TOOL_LIMIT_S,
                      out);
    }
}

/* The log is read before `doctor` runs, so that it ends with the fault and not with the
 * examination. */
static void print_sections(const struct report_config *config, FILE *out) {
    struct node_state node = read_node_state(config->system_root);
    print_heading(out);
    begin_section("Build", out);
    print_build(config, out);
    begin_section("System", out);
    print_node(config->system_root, &node, out);
    begin_section("Settings", out);
    variables_print(config->variables, out);
    begin_section("Server", out);
    bool port_is_held = print_server_state(config->wait_s, out);
    begin_section("Log", out);
    print_recent_log(&config->log, out);
    log_line("running doctor and plan, which may take a minute");
    begin_section("Doctor", out);
    print_doctor(config, &node, port_is_held, out);
    begin_section("Plan", out);
    print_plan(config, &node, port_is_held, out);
}

/* The report quotes other programs and files, and will be read in terminals. */
static struct buffer as_plain_text(const struct buffer *raw) {
    struct buffer text = {0};
    utf8_repair(raw->bytes, raw->length, &text);
    for (char *at = text.bytes; at < text.bytes + text.length; at++)
        if (iscntrl((unsigned char)*at) && *at != '\n' && *at != '\t')
            *at = '?';
    return text;
}

struct buffer make_report(const struct report_config *config) {
    /* A server may hang up on us, and a parent may have left commands' exit codes ignored. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    struct buffer raw = {0};
    FILE *out = open_memstream(&raw.bytes, &raw.length);
    INVARIANT(out != NULL);
    print_sections(config, out);
    INVARIANT(fclose(out) == 0);
    withhold_secrets(config->variables, &raw);
    struct buffer text = as_plain_text(&raw);
    buffer_free(&raw);
    return text;
}
