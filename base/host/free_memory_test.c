#include "base/host/free_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/testing.h"

static void write_file(const char *group, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", getenv("TEST_TMPDIR"), group);
    mkdir(path, S_IRWXU);
    snprintf(path, sizeof path, "%s%s/%s", getenv("TEST_TMPDIR"), group, name);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void write_group(const char *group, const char *limit, const char *use) {
    write_file(group, "memory.max", limit);
    write_file(group, "memory.stat", use);
}

TEST(the_tightest_limit_from_the_unit_up_to_the_root_counts) {
    const char *root = getenv("TEST_TMPDIR"), *unit = "/slice/unit";
    write_group("/slice", "max\n", "anon 300\n");
    write_group(unit, "max\n", "anon 100\n");
    assert_true(control_group_headroom(root, unit) == UINT64_MAX);
    write_group(unit, "1000\n", "anon 100\n");
    assert_int_equal(control_group_headroom(root, unit), 900);
    write_group("/slice", "800\n", "anon 300\n");
    assert_int_equal(control_group_headroom(root, unit), 500);
    write_group("", "400\n", "anon 450\n");
    assert_int_equal(control_group_headroom(root, unit), 0);
    assert_int_equal(control_group_headroom(root, "/"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_limit_from_the_unit_up_to_the_root_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
