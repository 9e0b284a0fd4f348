/* The checks of `lockstep doctor` report their findings through these functions. */
#ifndef PROTO_FINDING_H
#define PROTO_FINDING_H

#include "proto/message.h"

struct reporter {
    void (*take)(void *context, const struct finding *finding);
    /* A long check reports its progress here, and stops on a failure. This may be NULL if no check
     * is long. */
    struct status (*progress)(void *context, struct progress progress);
    void *context;
};

__attribute__((format(printf, 4, 5))) void report(const struct reporter *reporter, enum grade grade,
                                                  const char *check, const char *format, ...);

__attribute__((format(printf, 5, 6))) void report_measure(const struct reporter *reporter,
                                                          enum grade grade, const char *check,
                                                          double measure, const char *format, ...);

/* Reports a fact for the coordinator to compare between nodes. `format` gives the value. */
__attribute__((format(printf, 4, 5))) void report_fact(const struct reporter *reporter,
                                                       const char *check, const char *subject,
                                                       const char *format, ...);

#endif
