#include "coordinator/ops/report/checks.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/ops/report/command.h"
#include "coordinator/ops/report/text.h"

enum { MAX_WORDS = 24, CHECK_LIMIT_S = 180 };

struct words {
    const char *items[MAX_WORDS];
    int32_t count;
};

/* `more` ends with NULL. */
static void append(struct words *words, const char *const *more) {
    for (; *more != NULL; more++) {
        INVARIANT(words->count + 1 < MAX_WORDS);
        words->items[words->count++] = *more;
    }
}

/* The services' user sees the files that they see, and root would leave its own in their home. Both
 * programs replace themselves with the command, so that its time limit ends the right process. */
static struct words begin_command(const struct report_config *config) {
    struct words words = {0};
    if (config->as_service)
        append(&words, (const char *[]){"setpriv", "--reuid=lockstep", "--regid=lockstep",
                                        "--init-groups", "env", "HOME=/var/lib/lockstep", NULL});
    return words;
}

/* Returns why the group cannot be examined from here now, or NULL if it can. Remote workers that
 * have no coordinator are free, and keep their weights through an examination. */
static const char *find_obstacle(const struct node_state *node, bool port_is_held) {
    if (port_is_held || node->coordinators > 0)
        return "a server may be using the workers. To examine the group, stop the coordinator";
    if (node->is_worker_only)
        return "this node has no coordinator. To examine the group, report from the node that does";
    if (node->workers > 0 && flag_value("listen", NULL) == NULL)
        return "a worker is running here. To examine the group, stop it or give --listen";
    return NULL;
}

static const char *text_of(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text != NULL ? text : "unknown";
}

/* One CPU rank that holds the whole model says nothing of the group's memory or devices. */
static void print_findings(const json_t *record, bool is_alone, FILE *out) {
    const json_t *findings = json_object_get(record, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        const char *check = text_of(finding, "check");
        if (!is_alone || !matches("^(memory|device)$", check))
            fprintf(out, "  %-7s  %-9s  %s\n", text_of(finding, "grade"), check,
                    text_of(finding, "text"));
    }
}

static void print_diagnosis(const json_t *diagnosis, bool is_alone, FILE *out) {
    const json_t *nodes = json_object_get(diagnosis, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        fprintf(out, "The worker on %s (commit %s):\n", text_of(node, "host"),
                text_of(node, "commit"));
        print_findings(node, is_alone, out);
    }
    fputs("The coordinator and the group:\n", out);
    print_findings(json_object_get(diagnosis, "group"), is_alone, out);
}

/* One local worker on the CPU takes no port and no GPU, and reads only the checkpoint's headers. */
static struct command_result examine_node_alone(const struct report_config *config) {
    struct words words = begin_command(config);
    append(&words, (const char *[]){config->program, "doctor", "--json", "--tp=1", "--device=cpu",
                                    "--kernels=none", NULL});
    /* No flag can override this variable with nothing. The plan needs it back. */
    char *listen = copy_text(flag_value("listen", ""));
    unsetenv("LOCKSTEP_LISTEN");
    struct command_result result = run_command("doctor", words.items, CHECK_LIMIT_S);
    INVARIANT(setenv("LOCKSTEP_LISTEN", listen, true) == 0);
    free(listen);
    return result;
}

static struct command_result examine_whole_group(const struct report_config *config) {
    struct words words = begin_command(config);
    append(&words, (const char *[]){config->program, "doctor", "--json", NULL});
    /* Local workers are sure to come, and keep doctor's own longer wait. */
    char wait[32];
    snprintf(wait, sizeof wait, "--wait=%g", config->wait_s);
    if (flag_value("listen", NULL) != NULL)
        append(&words, (const char *[]){wait, NULL});
    return run_command("doctor", words.items, config->wait_s + CHECK_LIMIT_S);
}

void print_doctor(const struct report_config *config, const struct node_state *node,
                  bool port_is_held, FILE *out) {
    const char *obstacle = find_obstacle(node, port_is_held);
    if (obstacle != NULL)
        fprintf(out,
                "Only this node's files were examined, without its GPU or links, since %s.\n\n",
                obstacle);
    struct command_result result =
        obstacle != NULL ? examine_node_alone(config) : examine_whole_group(config);
    json_t *diagnosis = json_loads(result.output, 0, NULL);
    if (diagnosis != NULL)
        print_diagnosis(diagnosis, obstacle != NULL, out);
    else
        print_gap(out, failed(result.ending) ? result.ending
                                             : status_error(STATUS_INVALID, "it printed no JSON"));
    if (result.errors[0] != '\0')
        fprintf(out, "Its log:\n%s", result.errors);
    json_decref(diagnosis);
    command_result_free(&result);
}

/* Given --memory, `plan` opens no GPU, and does not count what running workers hold as lost. */
void print_plan(const struct report_config *config, const struct node_state *node,
                bool port_is_held, FILE *out) {
    struct words words = begin_command(config);
    append(&words, (const char *[]){config->program, "plan", NULL});
    char memory[32];
    if (port_is_held || node->coordinators + node->workers > 0) {
        snprintf(memory, sizeof memory, "--memory=%.1f", node->memory_gib);
        append(&words, (const char *[]){memory, NULL});
        if (!node->has_gpu_driver && strcmp(flag_value("device", "auto"), "auto") == 0)
            append(&words, (const char *[]){"--device=cpu", NULL});
        fprintf(out,
                "Memory is in use, so this plan assumes all %.1f GiB. A real start has less.\n\n",
                node->memory_gib);
    }
    print_command("plan", words.items, CHECK_LIMIT_S, out);
}
