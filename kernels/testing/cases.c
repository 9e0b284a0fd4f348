#include "kernels/testing/cases.h"

#include <setjmp.h>
#include <stdarg.h>

#include "kernels/testing/rig.h"

static struct kernel_case *first, **last = &first;

static jmp_buf way_out;
static struct status outcome;

void add_kernel_case(struct kernel_case *test) {
    *last = test;
    last = &test->next;
}

const struct kernel_case *kernel_cases(void) {
    return first;
}

void fail_case(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(outcome.message, sizeof outcome.message, format, arguments);
    va_end(arguments);
    outcome.code = STATUS_INVALID;
    outcome = status_within(outcome, "%s:%d", file, line);
    longjmp(way_out, 1);
}

void abandon_case(struct status cause) {
    outcome = cause;
    longjmp(way_out, 1);
}

void skip(void) {
    abandon_case(status_error(STATUS_UNSUPPORTED, "it is too large for a quick run"));
}

static struct status attempt(const struct kernel_case *test, struct rig *rig) {
    outcome = status_ok();
    if (setjmp(way_out) == 0)
        test->run(rig);
    return outcome;
}

struct status run_kernel_case(const struct kernel_case *test, const struct device *device,
                              bool thorough) {
    struct rig cpu = {.reference = &cpu};
    struct rig own = {*device, *device, &cpu, .thorough = thorough && device->kind == DEVICE_CUDA};
    own.device.launch_order = (struct launch_order){START_EARLY, .releases_early = true};
    device_open_cpu(&cpu.device);
    reseed(&own, 0);
    struct status status = attempt(test, &own);
    release_all(&own);
    release_all(&cpu);
    cpu.device.ops->close(&cpu.device);
    return status;
}
