#include "proto/finding.h"

#include <stdarg.h>
#include <stdio.h>

static void hand_over(const struct reporter *reporter, const char *check, struct finding *finding) {
    snprintf(finding->check, sizeof finding->check, "%s", check);
    reporter->take(reporter->context, finding);
}

void report(const struct reporter *reporter, enum grade grade, const char *check,
            const char *format, ...) {
    struct finding finding = {.grade = grade};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.text, sizeof finding.text, format, arguments);
    va_end(arguments);
    hand_over(reporter, check, &finding);
}

void report_measure(const struct reporter *reporter, enum grade grade, const char *check,
                    double measure, const char *format, ...) {
    struct finding finding = {.grade = grade, .measure = (float)measure};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.text, sizeof finding.text, format, arguments);
    va_end(arguments);
    hand_over(reporter, check, &finding);
}

void report_fact(const struct reporter *reporter, const char *check, const char *subject,
                 const char *format, ...) {
    struct finding finding = {0};
    snprintf(finding.subject, sizeof finding.subject, "%s", subject);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding.value, sizeof finding.value, format, arguments);
    va_end(arguments);
    hand_over(reporter, check, &finding);
}
