/* kernels_test [--quick] [PATTERN]: runs the tests whose names match, such as 'cuda select*'.
 * `--quick` leaves out the large cases, for compute-sanitizer. */
#include <stdio.h>

#include "kernels/testing/rig.h"

enum { MAX_TESTS = 256 };

static struct rig cpu, cuda;
static struct status cuda_status;

static struct kernel_test {
    char name[96];
    void (*run)(struct rig *);
    struct rig *rig;
} tests[MAX_TESTS];
static size_t test_count;

void add_kernel_test(const char *name, void (*run)(struct rig *), enum test_devices devices) {
    for (enum test_devices device = ON_CPU; device <= ON_CUDA; device++) {
        if (!(devices & device))
            continue;
        INVARIANT(test_count < MAX_TESTS);
        struct kernel_test *test = &tests[test_count++];
        snprintf(test->name, sizeof test->name, "%s %s", device == ON_CPU ? "cpu" : "cuda", name);
        test->run = run;
        test->rig = device == ON_CPU ? &cpu : &cuda;
    }
}

static void run_on_device(void **state) {
    struct kernel_test *test = *state;
    if (test->rig == &cuda && cuda_status.code == STATUS_UNSUPPORTED)
        skip();
    if (test->rig == &cuda)
        assert_ok(cuda_status);
    reseed(test->rig, 0);
    disguise(test->rig, 0);
    test->run(test->rig);
}

static int clean_up(void **state) {
    (void)state;
    release_all(&cpu);
    release_all(&cuda);
    return 0;
}

int main(int argc, char **argv) {
    bool quick = argc > 1 && strcmp(argv[1], "--quick") == 0;
    if (argc > 1 + quick)
        cmocka_set_test_filter(argv[1 + quick]);
    device_open_cpu(&cpu.device);
    cuda_status = device_open_cuda(&cuda.device, 0);
    cpu.reference = cuda.reference = &cpu;
    cuda.thorough = !quick;
    cuda.undisguised = cuda.device;

    static struct CMUnitTest list[MAX_TESTS];
    for (size_t i = 0; i < test_count; i++)
        list[i] = (struct CMUnitTest){tests[i].name, run_on_device, NULL, clean_up, &tests[i]};
    int failures = _cmocka_run_group_tests("kernels", list, test_count, NULL, NULL);
    cpu.device.ops->close(&cpu.device);
    if (!failed(cuda_status))
        cuda.device.ops->close(&cuda.device);
    return failures != 0;
}
