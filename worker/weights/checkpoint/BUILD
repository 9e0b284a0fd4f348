load("//tools/bazel:tests.bzl", "small_tests")

cc_library(
    name = "checkpoint",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-lxxhash"],
    visibility = ["//worker:__subpackages__"],
    deps = [
        "//base:json_file",
        "//base:thread_pool",
        "//proto/model:shape",
        "//worker/weights:source",
    ],
)

small_tests(deps = [":checkpoint"])
