/* The failures that a sound machine without a GPU cannot show to tests/test_doctor.py. */
#include "worker/doctor/checks.h"
#include "worker/transport/small_gathers.h"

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

static void assemble_nothing(struct device *device, const struct assemble_args *args) {
    (void)device, (void)args;
}

TEST(a_wrong_kernel_is_named) {
    struct device device;
    device_open_cpu(&device);
    struct device_ops broken = *device.ops;
    broken.assemble = assemble_nothing;
    device.ops = &broken;
    assert_fails_with(check_kernels(&REPORTER, &device, false), "stopped");
    assert_heard("FAIL kernels: ");
    assert_heard("shards");
    assert_heard("kernels/");
    broken.close(&device);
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_wrong_kernel_is_named, forget),
        cmocka_unit_test_setup(a_gather_that_loses_a_part_fails, forget),
        cmocka_unit_test_setup(gpus_on_several_nodes_need_a_usable_port, forget),
        cmocka_unit_test_setup(a_triangle_needs_a_recent_nccl, forget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
