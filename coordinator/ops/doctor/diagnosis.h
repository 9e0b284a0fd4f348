/* What `lockstep doctor` has found, by node, and how it is printed. */
#ifndef COORDINATOR_OPS_DOCTOR_DIAGNOSIS_H
#define COORDINATOR_OPS_DOCTOR_DIAGNOSIS_H

#include <stdio.h>

#include "proto/finding.h"

struct record {
    struct reporter reporter; /* adds to the findings */
    struct finding *findings;
    int32_t count;
    struct hello hello;
    char name[NAME_BYTES]; /* the host, and the pid if that is needed to tell it apart */
};

struct diagnosis {
    struct record nodes[MAX_RANKS], group;
    int32_t count;
};

/* A diagnosis must not move until it is closed. */
void diagnosis_open(struct diagnosis *diagnosis);
void diagnosis_close(struct diagnosis *diagnosis);

void diagnosis_add_node(struct diagnosis *diagnosis, const struct hello *hello);

/* Returns the node's first value for this subject, or NULL. */
const char *record_fact(const struct record *record, const char *check, const char *subject);

int32_t diagnosis_count(const struct diagnosis *diagnosis, enum grade grade);

void diagnosis_print(const struct diagnosis *diagnosis, FILE *stream);
void diagnosis_print_json(const struct diagnosis *diagnosis, FILE *stream);

#endif
