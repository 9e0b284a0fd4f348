/* Made-up machines, and lines as NCCL 2.28 writes them. NCCL's settings and log belong to the whole
 * process, so the tests that apply them come last. */
#include "worker/transport/nccl/nccl_settings.h"

#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/testing.h"
#include "worker/transport/local_address.h"
#include "worker/transport/nccl/nccl_log.h"
#include "worker/transport/testing/made_up_node.h"

/* The user's are marked with a star. */
static const char *derived(struct nccl_site site) {
    static char text[1024];
    struct nccl_settings settings;
    nccl_settings_derive(&site, &settings);
    text[0] = '\0';
    for (int32_t i = 0; i < settings.count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s=%s ",
                 settings.items[i].is_users ? "*" : "", settings.items[i].name + strlen("NCCL_"),
                 settings.items[i].value);
    return text;
}

TEST(one_cable_is_two_devices) {
    struct nccl_site site = made_up_spark(1, 2);
    assert_int_equal(site.fabric.count, 4);
    assert_int_equal(site.fabric.ports[0].address, 0xC0A86501);
    assert_string_equal(derived(site), "SOCKET_IFNAME==enP7s7 IB_HCA==roceP2p1s0f0:1,rocep1s0f0:1 "
                                       "NET=IB MAX_NCHANNELS=8 GIN_ENABLE=0 *ALGO=Tree ");
    assert_null(strstr(derived(made_up_spark(1, 4)), "CROSS_NIC"));
}

TEST(two_cables_are_routed_by_subnet) {
    struct nccl_site site = made_up_spark(2, 3);
    assert_string_equal(derived(site),
                        "SOCKET_IFNAME==enP7s7 "
                        "IB_HCA==roceP2p1s0f0:1,roceP2p1s0f1:1,rocep1s0f0:1,rocep1s0f1:1 NET=IB "
                        "MAX_NCHANNELS=8 GIN_ENABLE=0 CROSS_NIC=1 IB_SUBNET_AWARE_ROUTING=1 "
                        "IB_SUBNET_PREFIX_LEN=24 IB_MERGE_NICS=0 *ALGO=Tree ");
    site.ranks = 2;
    assert_null(strstr(derived(site), "CROSS_NIC"));
    site.version = NCCL_WITH_SUBNET_ROUTING;
    assert_non_null(strstr(derived(site), "CROSS_NIC=1 IB_SUBNET_AWARE_ROUTING=1"));
    unsetenv("NCCL_ALGO");
    assert_non_null(strstr(derived(site), " ALGO=Ring"));
}

TEST(the_prefix_is_the_netmasks_if_they_agree) {
    struct nccl_site site = made_up_spark(2, 4);
    for (int32_t i = 0; i < site.fabric.count; i++)
        site.fabric.ports[i].prefix_bits = 30;
    assert_non_null(strstr(derived(site), " IB_SUBNET_PREFIX_LEN=30 "));
    site.fabric.ports[1].prefix_bits = 16;
    assert_null(strstr(derived(site), "PREFIX_LEN"));
    site.fabric.ports[1].is_active = false;
    assert_non_null(strstr(derived(site), " IB_SUBNET_PREFIX_LEN=30 "));
}

TEST(without_a_usable_port_nccl_is_left_to_choose) {
    struct nccl_site site = made_up_spark(0, 2);
    site.unified_memory = false;
    assert_string_equal(derived(site), "SOCKET_IFNAME==enP7s7 ");
    nccl_site_read("/nonexistent", "tcp://127.0.0.1:7000", &site);
    assert_string_equal(derived(site), "");
}

TEST(an_address_gives_its_interface) {
    struct local_interface found = {0};
    find_local_interface(0x7F000001, &found);
    assert_string_equal(found.name, "lo");
    assert_int_equal(found.prefix_bits, 8);
}

TEST(the_users_settings_stand) {
    setenv("NCCL_SOCKET_IFNAME", "wlan0", 1);
    setenv("NCCL_MIN_NCHANNELS", "16", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    assert_string_equal(derived(made_up_spark(1, 2)),
                        "*SOCKET_IFNAME=wlan0 *IB_DISABLE=1 GIN_ENABLE=0 ");
    unsetenv("NCCL_IB_DISABLE");
}

TEST(applied_settings_are_not_taken_for_the_users) {
    struct nccl_site site = made_up_spark(1, 2);
    struct nccl_settings settings;
    nccl_settings_derive(&site, &settings);
    nccl_settings_apply(&settings);
    assert_string_equal(getenv("NCCL_IB_HCA"), "=roceP2p1s0f0:1,rocep1s0f0:1");
    assert_string_equal(getenv("NCCL_SOCKET_IFNAME"), "wlan0");
    nccl_settings_derive(&site, &settings);
    assert_false(nccl_settings_are_stale(&settings));
    site.fabric.ports[0].is_active = false;
    nccl_settings_derive(&site, &settings);
    assert_true(nccl_settings_are_stale(&settings));
}

static void log_as_nccl(const char *text) {
    FILE *log = fopen(getenv("NCCL_DEBUG_FILE"), "w");
    assert_non_null(log);
    fprintf(log, "spark1:412:430 [0] NCCL INFO %s\n", text);
    fclose(log);
}

TEST(the_log_says_what_nccl_chose) {
    nccl_log_watch(true);
    assert_string_equal(getenv("NCCL_DEBUG"), "INFO");
    log_as_nccl("NET/IB : Using [0]rocep1s0f0:1/RoCE [RO]; OOB enP7s7:10.0.0.1<0>");
    log_as_nccl("Using network IB");
    log_as_nccl("Channel 00/0 : 1[0] -> 0[0] [receive] via NET/IB/0");
    log_as_nccl("Channel 01/1 : 0[0] -> 1[0] [send] via NET/IB/1/Shared");
    log_as_nccl("Channel 00/0 : 0[0] -> 2[1] via P2P/CUMEM");
    struct nccl_choice choice = nccl_log_choice();
    assert_string_equal(choice.routes, "NET/IB, P2P");
    assert_string_equal(choice.devices, "[0]rocep1s0f0:1/RoCE [RO]");
    assert_false(nccl_warn_of_tcp());

    nccl_log_watch(true);
    log_as_nccl("Using network Socket");
    assert_true(nccl_warn_of_tcp());
    log_as_nccl("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct");
    assert_false(nccl_warn_of_tcp());
    log_as_nccl("Channel 00/0 : 0[0] -> 2[0] [send] via NET/Socket/0");
    assert_true(nccl_warn_of_tcp());

    nccl_log_watch(false);
    log_as_nccl("Using network Socket");
    assert_true(nccl_log_choice().over_tcp && !nccl_warn_of_tcp());
}

int main(void) {
    char path[PATH_MAX];
    INVARIANT(getenv("TEST_TMPDIR") != NULL);
    const char *root = made_up_root("home");
    made_up_file("#NCCL_NET=Socket\nNCCL_ALGO=Tree", "nccl.conf");
    snprintf(path, sizeof path, "%s/nccl.conf", root);
    setenv("NCCL_CONF_FILE", path, 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_cable_is_two_devices),
        cmocka_unit_test(two_cables_are_routed_by_subnet),
        cmocka_unit_test(the_prefix_is_the_netmasks_if_they_agree),
        cmocka_unit_test(without_a_usable_port_nccl_is_left_to_choose),
        cmocka_unit_test(an_address_gives_its_interface),
        cmocka_unit_test(the_users_settings_stand),
        cmocka_unit_test(applied_settings_are_not_taken_for_the_users),
        cmocka_unit_test(the_log_says_what_nccl_chose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
