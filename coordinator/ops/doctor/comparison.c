#include "coordinator/ops/doctor/comparison.h"

#include <string.h>

static const struct rule {
    const char *check;
    enum grade grade;
    const char *remedy;
} RULES[] = {
    {"files", GRADE_FAILURE, "copy the sound one over the other"},
    {"nccl", GRADE_FAILURE, "install one version on every node"},
    {"driver", GRADE_WARNING, "update the nodes alike"},
    {"device", GRADE_WARNING, "an answer's bits are promised for one type of GPU, so use one"},
    {"mtu", GRADE_WARNING, "give both ends of a cable the same MTU"},
};

bool can_be_examined(const struct hello *hello) {
    return !failed(hello->trouble) && hello->protocol == PROTOCOL_VERSION;
}

/* Returns the first worker with which the most others share the trait, or NULL. */
static const struct hello *commonest_hello(const struct diagnosis *diagnosis,
                                           const struct compatibility_rules *rules,
                                           enum trait trait) {
    const struct record *end = diagnosis->nodes + diagnosis->count;
    const struct hello *commonest = NULL;
    int32_t most = 0;
    for (const struct record *node = diagnosis->nodes; node < end; node++) {
        if (!can_be_examined(&node->hello) || failed(check_trait(trait, rules, NULL, &node->hello)))
            continue;
        int32_t votes = 0;
        for (const struct record *other = diagnosis->nodes; other < end; other++)
            votes += can_be_examined(&other->hello) &&
                     !failed(check_trait(trait, rules, &node->hello, &other->hello));
        if (votes > most) {
            most = votes;
            commonest = &node->hello;
        }
    }
    return commonest;
}

void compare_introductions(struct diagnosis *diagnosis, const struct compatibility_rules *rules) {
    struct record *end = diagnosis->nodes + diagnosis->count;
    int32_t failures = diagnosis_count(diagnosis, GRADE_FAILURE);
    for (struct record *node = diagnosis->nodes; node < end; node++)
        if (!can_be_examined(&node->hello))
            report(&node->reporter, GRADE_FAILURE, "start", "%s",
                   check_compatibility(rules, NULL, &node->hello).message);
    for (enum trait trait = 0; trait < TRAITS; trait++) {
        const struct hello *commonest = commonest_hello(diagnosis, rules, trait);
        for (struct record *node = diagnosis->nodes; node < end; node++) {
            struct status status = check_trait(trait, rules, commonest, &node->hello);
            if (can_be_examined(&node->hello) && failed(status))
                report(&node->reporter, GRADE_FAILURE, TRAIT_NAMES[trait], "%s", status.message);
        }
    }
    if (diagnosis->count > 0 && failures == diagnosis_count(diagnosis, GRADE_FAILURE))
        report(&diagnosis->group.reporter, GRADE_OK, "workers",
               "those that came agree on the build, the device, the model's shape and its tensors");
}

static bool is_fact(const struct finding *finding, const char *check) {
    return finding->text[0] == '\0' && strcmp(finding->check, check) == 0;
}

/* Returns the first node with the commonest value. Some node must have one. */
static const struct record *commonest_holder(const struct diagnosis *diagnosis,
                                             const struct finding *fact) {
    const char *values[MAX_RANKS];
    for (int32_t i = 0; i < diagnosis->count; i++)
        values[i] = record_fact(&diagnosis->nodes[i], fact->check, fact->subject);
    int32_t holder = 0, most = 0;
    for (int32_t i = 0; i < diagnosis->count; i++) {
        int32_t votes = 0;
        for (int32_t other = 0; other < diagnosis->count; other++)
            votes += values[i] && values[other] && strcmp(values[i], values[other]) == 0;
        if (votes > most) {
            most = votes;
            holder = i;
        }
    }
    return &diagnosis->nodes[holder];
}

/* Reporting moves the node's findings, so each is copied first. */
static void apply_rule(const struct diagnosis *diagnosis, struct record *node,
                       const struct rule *rule) {
    for (int32_t i = 0; i < node->count; i++) {
        struct finding fact = node->findings[i];
        if (!is_fact(&fact, rule->check))
            continue;
        const struct record *holder = commonest_holder(diagnosis, &fact);
        const char *value = record_fact(holder, fact.check, fact.subject);
        if (strcmp(value, fact.value) != 0)
            report(&node->reporter, rule->grade, rule->check,
                   "%s differs: %s here, and %s on %s; %s", fact.subject, fact.value, value,
                   holder->name, rule->remedy);
    }
}

static bool has_facts(const struct record *node, const char *check) {
    for (int32_t i = 0; i < node->count; i++)
        if (is_fact(&node->findings[i], check))
            return true;
    return false;
}

/* The same tensors may be spread over other files. */
static void note_lone_files(struct record *node, const struct record *other) {
    for (int32_t i = 0; i < node->count && has_facts(other, "files"); i++) {
        const struct finding *fact = &node->findings[i];
        if (is_fact(fact, "files") && record_fact(other, "files", fact->subject) == NULL) {
            report(&node->reporter, GRADE_WARNING, "files",
                   "%s has no %s, so not all files were compared; copy one folder to every node",
                   other->name, fact->subject);
            return;
        }
    }
}

void compare_facts(struct diagnosis *diagnosis) {
    struct record *end = diagnosis->nodes + diagnosis->count;
    for (struct record *node = diagnosis->nodes; node < end; node++) {
        for (size_t i = 0; i < sizeof RULES / sizeof *RULES; i++)
            apply_rule(diagnosis, node, &RULES[i]);
        for (const struct record *other = diagnosis->nodes; other < end; other++)
            note_lone_files(node, other);
    }
}

static bool share_a_machine(const struct record *a, const struct record *b) {
    const char *first = record_fact(a, "machine", "boot"),
               *second = record_fact(b, "machine", "boot");
    return first != NULL && second != NULL && strcmp(first, second) == 0;
}

static void compare_pair(struct record *node, const struct record *other, bool neighbours) {
    bool joined = false;
    for (int32_t i = 0; i < node->count; i++) {
        struct finding own = node->findings[i];
        for (int32_t k = 0; k < other->count && is_fact(&own, "address"); k++) {
            const struct finding *theirs = &other->findings[k];
            joined |= is_fact(theirs, "address") && strcmp(own.subject, theirs->subject) == 0;
            if (is_fact(theirs, "address") && strcmp(own.value, theirs->value) == 0)
                report(&node->reporter, GRADE_FAILURE, "address",
                       "%s has the address %s too; give each interface its own", other->name,
                       own.value);
        }
    }
    if (neighbours && !joined && has_facts(node, "address") && has_facts(other, "address"))
        report(&node->reporter, GRADE_WARNING, "address",
               "no RDMA port is in a subnet of %s's; put both ends of their cable in one, and name "
               "the nodes of a ring in its order",
               other->name);
}

/* A "cable" fact names the socket on the case by which the node is in a subnet. */
static bool has_two_cables(const struct record *node) {
    const char *first = NULL;
    for (const struct finding *fact = node->findings; fact < node->findings + node->count; fact++) {
        if (!is_fact(fact, "cable"))
            continue;
        if (first != NULL && strcmp(first, fact->value) != 0)
            return true;
        first = fact->value;
    }
    return false;
}

static int32_t nodes_in_subnet(const struct diagnosis *diagnosis, const char *subnet) {
    int32_t count = 0;
    for (int32_t i = 0; i < diagnosis->count; i++)
        count += record_fact(&diagnosis->nodes[i], "cable", subnet) != NULL;
    return count;
}

/* These are the layouts of NVIDIA's playbooks. A subnet with more than two nodes is a switch's, for
 * which there is no rule. */
static void compare_sockets(const struct diagnosis *diagnosis, struct record *node,
                            const struct record *other) {
    bool is_pair = diagnosis->count == 2 && !has_two_cables(node) && !has_two_cables(other);
    bool is_ring = diagnosis->count > 2 && has_two_cables(node) && has_two_cables(other);
    for (int32_t i = 0; i < node->count; i++) {
        struct finding own = node->findings[i];
        const char *theirs =
            is_fact(&own, "cable") ? record_fact(other, "cable", own.subject) : NULL;
        if (theirs == NULL || nodes_in_subnet(diagnosis, own.subject) > 2)
            continue;
        if (strcmp(own.value, theirs) == 0 ? is_ring : is_pair) {
            report(&node->reporter, GRADE_WARNING, "cable",
                   "its port %s leads to port %s of %s; if the gathers fail or are slow, cable %s, "
                   "as NVIDIA does",
                   own.value, theirs, other->name,
                   is_pair ? "both nodes by the same port"
                           : "port 0 of each node to port 1 of the next");
            return;
        }
    }
}

void compare_addresses(struct diagnosis *diagnosis, bool ring) {
    struct record *nodes = diagnosis->nodes;
    for (int32_t a = 1; a < diagnosis->count; a++) {
        for (int32_t b = 0; b < a; b++) {
            if (share_a_machine(&nodes[a], &nodes[b]))
                continue;
            compare_pair(&nodes[a], &nodes[b],
                         !ring || a - b == 1 || a - b == diagnosis->count - 1);
            compare_sockets(diagnosis, &nodes[a], &nodes[b]);
        }
    }
}
