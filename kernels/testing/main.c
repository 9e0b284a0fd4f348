/* kernels_test [--quick] [PATTERN]: runs the tests whose names match, such as 'cuda select*'.
 * `--quick` leaves out the large cases, for compute-sanitizer. */
#include <stdio.h>

#include "base/testing.h"
#include "kernels/testing/cases.h"

enum { MAX_TESTS = 256 };

static struct device devices[2]; /* by kind */
static struct status cuda_status;
static bool quick;

struct kernel_test {
    char name[96];
    const struct kernel_case *test;
    enum device_kind kind;
};

static void run_on_device(void **state) {
    const struct kernel_test *entry = *state;
    struct status status = entry->kind == DEVICE_CUDA ? cuda_status : status_ok();
    if (!failed(status))
        status = run_kernel_case(entry->test, &devices[entry->kind], !quick);
    if (status.code == STATUS_UNSUPPORTED)
        skip();
    assert_ok(status);
}

static size_t list_tests(struct CMUnitTest list[MAX_TESTS]) {
    static struct kernel_test entries[MAX_TESTS];
    size_t count = 0;
    for (const struct kernel_case *test = kernel_cases(); test; test = test->next) {
        for (enum device_kind kind = DEVICE_CPU; kind <= DEVICE_CUDA; kind++) {
            if (!kernel_case_suits(test, kind))
                continue;
            INVARIANT(count < MAX_TESTS);
            struct kernel_test *entry = &entries[count];
            *entry = (struct kernel_test){.test = test, .kind = kind};
            snprintf(entry->name, sizeof entry->name, "%s %s", device_kind_name(kind), test->name);
            list[count++] = (struct CMUnitTest){entry->name, run_on_device, NULL, NULL, entry};
        }
    }
    return count;
}

int main(int argc, char **argv) {
    quick = argc > 1 && strcmp(argv[1], "--quick") == 0;
    if (argc > 1 + quick)
        cmocka_set_test_filter(argv[1 + quick]);
    device_open_cpu(&devices[DEVICE_CPU]);
    cuda_status = device_open_cuda(&devices[DEVICE_CUDA], 0);

    static struct CMUnitTest list[MAX_TESTS];
    size_t count = list_tests(list);
    INVARIANT(count > 0);
    int failures = _cmocka_run_group_tests("kernels", list, count, NULL, NULL);
    devices[DEVICE_CPU].ops->close(&devices[DEVICE_CPU]);
    if (!failed(cuda_status))
        devices[DEVICE_CUDA].ops->close(&devices[DEVICE_CUDA]);
    return failures != 0;
}
