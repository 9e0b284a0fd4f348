/* Where the checks of `lockstep doctor` put what they find. */
#ifndef PROTO_FINDING_H
#define PROTO_FINDING_H

#include "proto/message.h"

struct reporter {
    void (*take)(void *context, const struct finding *finding);
    /* For a long check, which a failure stops. May be NULL where there is none. */
    struct status (*progress)(void *context, struct progress progress);
    void *context;
};

__attribute__((format(printf, 4, 5))) void report(const struct reporter *reporter, enum grade grade,
                                                  const char *check, const char *format, ...);

__attribute__((format(printf, 5, 6))) void report_measure(const struct reporter *reporter,
                                                          enum grade grade, const char *check,
                                                          double measure, const char *format, ...);

/* For the coordinator to compare. `format` gives the value. */
__attribute__((format(printf, 4, 5))) void report_fact(const struct reporter *reporter,
                                                       const char *check, const char *subject,
                                                       const char *format, ...);

#endif
