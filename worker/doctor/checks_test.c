/* The failures that a sound machine without a GPU cannot show to tests/test_doctor.py. */
#include "worker/doctor/checks.h"
#include "worker/transport/small_gathers.h"
#include "worker/transport/testing/made_up_node.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/testing.h"

/* The warnings and failures so far, a line each. */
static char heard[8192];

static void take(void *context, const struct finding *finding) {
    (void)context;
    if (finding->grade != GRADE_OK)
        snprintf(heard + strlen(heard), sizeof heard - strlen(heard), "%s %s: %s\n",
                 finding->grade == GRADE_FAILURE ? "FAIL" : "warn", finding->check, finding->text);
}

static struct status stop_at_a_complaint(void *context, struct progress progress) {
    (void)context, (void)progress;
    return heard[0] != '\0' ? status_error(STATUS_ABORTED, "stopped") : status_ok();
}

static const struct reporter REPORTER = {take, stop_at_a_complaint, NULL};

static void assert_heard(const char *text) {
    if (strstr(heard, text) == NULL)
        fail_msg("expected \"%s\" in \"%s\"", text, heard);
}

static int forget(void **state) {
    (void)state;
    heard[0] = '\0';
    return 0;
}

static void append_nothing(struct device *device, const struct kv_append_args *args) {
    (void)device, (void)args;
}

TEST(a_wrong_kernel_is_named) {
    struct device device;
    device_open_cpu(&device);
    struct device_ops broken = *device.ops;
    broken.kv_append = append_nothing;
    device.ops = &broken;
    assert_fails_with(check_kernels(&REPORTER, &device, (struct case_choice){0}), "stopped");
    assert_heard("FAIL kernels: ");
    assert_heard("kv_append");
    assert_heard("do not serve");
    assert_heard("kernels/");
    broken.close(&device);
}

static void (*sound_gemm)(struct device *, const struct gemm_args *);

static void skip_scaled_gemms(struct device *device, const struct gemm_args *args) {
    if (!args->problems[0].matrix->quantised_inputs)
        sound_gemm(device, args);
}

TEST(a_wrong_scaled_gemm_fails_only_a_group_that_would_use_it) {
    struct device device;
    device_open_cpu(&device);
    struct device_ops broken = *device.ops;
    sound_gemm = broken.gemm;
    broken.gemm = skip_scaled_gemms;
    device.ops = &broken;
    for (int32_t is_used = 0; is_used < 2; is_used++) {
        forget(NULL);
        struct case_choice choice = {.needs_scaled_cases = is_used};
        assert_fails_with(check_kernels(&REPORTER, &device, choice), "stopped");
        assert_heard(is_used ? "FAIL kernels: scaled_" : "warn kernels: scaled_");
        assert_heard("do not use --activations 8bit");
    }
    broken.close(&device);
}

static struct status allocate_nothing(struct device *device, size_t bytes, void **memory) {
    (void)device, (void)bytes, (void)memory;
    return status_error(STATUS_EXHAUSTED, "no memory");
}

TEST(a_case_that_lacks_memory_does_not_blame_its_kernel) {
    struct device device;
    device_open_cpu(&device);
    struct device_ops full = *device.ops;
    full.allocate = allocate_nothing;
    device.ops = &full;
    assert_fails_with(check_kernels(&REPORTER, &device, (struct case_choice){0}), "stopped");
    assert_heard("could not run: no memory; free some memory");
    full.close(&device);
}

static struct status gather_nothing(struct transport *transport, void *buffer, size_t stride_bytes,
                                    const size_t *shard_bytes) {
    (void)transport, (void)buffer, (void)stride_bytes, (void)shard_bytes;
    return status_ok();
}

static void close_nothing(struct transport *transport) {
    (void)transport;
}

TEST(a_gather_that_loses_a_part_fails) {
    struct device device;
    device_open_cpu(&device);
    static const atomic_bool NEVER;
    struct transport bulk = {
        .all_gather = gather_nothing, .close = close_nothing, .aborted = &NEVER, .ranks = 2};
    struct transport_settings settings = {
        .device = &device, .assignment = &(struct assignment){.ranks = 2}, .aborted = &NEVER};
    struct transport *transport = small_gathers_open(&settings, &bulk);
    void *buffer = NULL;
    assert_fails_with(check_gathers(&REPORTER, transport, &device, false, &buffer),
                      "rank 1's shard of 8388608 bytes arrived damaged");
    transport->close(transport);
    device.ops->release(&device, buffer);
    device.ops->close(&device);
}

TEST(gpus_on_several_nodes_need_a_usable_port) {
    static struct fabric fabric = {{{"a", .is_roce = true, .gigabits = 200}}, 0};
    check_ports(&REPORTER, &fabric, false);
    assert_string_equal(heard, "");
    check_ports(&REPORTER, &fabric, true);
    assert_heard("FAIL rdma: there is no device");
    fabric.count = 1;
    check_ports(&REPORTER, &fabric, true);
    assert_heard("FAIL rdma: no port is both up and addressed");
    fabric.ports[0].is_active = true;
    fabric.ports[0].address = 1;
    check_ports(&REPORTER, &fabric, true);
    assert_heard("FAIL rdma: a:0 (no interface) cannot be opened");
}

TEST(a_triangle_needs_a_recent_nccl) {
    static struct nccl_site site = {
        {{{"a", .cable = "p0", .is_active = true}, {"b", .cable = "p1", .is_active = true}}, 2},
        .ranks = 3,
        .version = NCCL_WITH_SUBNET_ROUTING};
    check_nccl_site(&REPORTER, &site);
    assert_null(strstr(heard, "two cables"));
    site.version--;
    setenv("NCCL_IB_GID_INDEX", "3", 1);
    check_nccl_site(&REPORTER, &site);
    assert_heard("warn nccl: this node has two cables");
    assert_heard("warn settings: the coordinator is reached by loopback");
    assert_heard("warn settings: NCCL_IB_GID_INDEX");
}

TEST(a_ring_of_four_is_warned_of_each_setting_that_would_break_it) {
    static const char *const BAD[][2] = {{"NCCL_CUMEM_ENABLE", "0"},
                                         {"NCCL_RUNTIME_CONNECT", "0"},
                                         {"NCCL_ALGO", "Tree"},
                                         {"NCCL_IB_SUBNET_AWARE_ROUTING", "0"},
                                         {"NCCL_IB_MERGE_NICS", "1"}};
    struct nccl_site ring = made_up_spark(2, 4), switched = made_up_spark(1, 4);
    ring.version = NCCL_WITH_SUBNET_ROUTING;
    ring.is_ring = switched.is_ring = true;
    for (size_t i = 0; i < COUNT_OF(BAD); i++) {
        forget(NULL);
        check_routing(&REPORTER, &ring);
        setenv(BAD[i][0], BAD[i][1], 1);
        check_routing(&REPORTER, &switched);
        assert_string_equal(heard, "");
        check_routing(&REPORTER, &ring);
        assert_heard(BAD[i][0]);
        assert_heard("a ring of four without a switch needs");
        unsetenv(BAD[i][0]);
    }
    forget(NULL);
    struct nccl_settings derived;
    nccl_settings_derive(&ring, &derived);
    for (int32_t i = 0; i < derived.count; i++)
        setenv(derived.items[i].name, derived.items[i].value, 1);
    check_routing(&REPORTER, &ring);
    assert_string_equal(heard, "");
    for (int32_t i = 0; i < derived.count; i++)
        unsetenv(derived.items[i].name);
}

/* A netmask comes from this machine's own interfaces, among which loopback has a /8. */
TEST(netmasks_that_differ_are_a_warning) {
    struct nccl_site site = made_up_spark(2, 3);
    site.version = NCCL_WITH_SUBNET_ROUTING;
    check_routing(&REPORTER, &site);
    assert_string_equal(heard, "");
    made_up_file("::ffff:127.0.0.1", "sys/class/infiniband/rocep1s0f1/ports/1/gids/5");
    fabric_read(made_up_root("two_cables"), &site.fabric);
    check_routing(&REPORTER, &site);
    assert_heard("warn settings: the RDMA ports' netmasks differ");
}

TEST(an_nccl_in_a_home_folder_is_found) {
    static struct nccl_library library = {.version = 22809, .path = "/usr/lib/libnccl.so.2"};
    const char *root = made_up_root("playbook");
    check_nccl(&REPORTER, root, &library, 2);
    made_up_file("", "home/user/nccl/build/lib/libnccl.so.2.28.9");
    check_nccl(&REPORTER, root, &library, 2);
    assert_string_equal(heard, "");
    made_up_file("", "home/user/nccl/build/lib/libnccl.so.2.30.7");
    check_nccl(&REPORTER, root, &library, 2);
    assert_heard("/home/user/nccl/build/lib/libnccl.so.2.30.7 is newer");

    forget(NULL);
    library = (struct nccl_library){.version = 23007, .path = "/home/user/nccl/libnccl.so.2"};
    check_nccl(&REPORTER, root, &library, 2);
    assert_heard("warn nccl: /home/user/nccl/libnccl.so.2 is in a home folder");

    forget(NULL);
    library = (struct nccl_library){.found = status_error(STATUS_UNSUPPORTED, "no such file")};
    check_nccl(&REPORTER, made_up_root("closed_homes"), &library, 2);
    assert_heard("FAIL nccl: several GPU ranks need NCCL: no such file. If it was built in a home");
}

TEST(kexec_handover_fails_a_group_that_needs_rdma) {
    const char *root = made_up_root("handover");
    made_up_file("CmaTotal:         131072 kB\nCmaFree:          131072 kB", "proc/meminfo");
    struct memory_state memory = memory_state_read(root);
    check_kexec_handover(&REPORTER, &memory, true);
    assert_string_equal(heard, "");
    made_up_file("CmaTotal:              0 kB\nCmaFree:          940604 kB", "proc/meminfo");
    memory = memory_state_read(root);
    check_kexec_handover(&REPORTER, &memory, true);
    assert_heard("FAIL kho: CmaFree (918.6 MiB) is above CmaTotal");
}

int main(void) {
    setenv("NCCL_CONF_FILE", "/dev/null", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_wrong_kernel_is_named, forget),
        cmocka_unit_test_setup(a_wrong_scaled_gemm_fails_only_a_group_that_would_use_it, forget),
        cmocka_unit_test_setup(a_case_that_lacks_memory_does_not_blame_its_kernel, forget),
        cmocka_unit_test_setup(a_gather_that_loses_a_part_fails, forget),
        cmocka_unit_test_setup(gpus_on_several_nodes_need_a_usable_port, forget),
        cmocka_unit_test_setup(a_triangle_needs_a_recent_nccl, forget),
        cmocka_unit_test_setup(a_ring_of_four_is_warned_of_each_setting_that_would_break_it,
                               forget),
        cmocka_unit_test_setup(netmasks_that_differ_are_a_warning, forget),
        cmocka_unit_test_setup(an_nccl_in_a_home_folder_is_found, forget),
        cmocka_unit_test_setup(kexec_handover_fails_a_group_that_needs_rdma, forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
