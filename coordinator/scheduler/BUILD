load("//tools/bazel:tests.bzl", "small_tests")

cc_library(
    name = "scheduler",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
    visibility = ["//coordinator/engine:__pkg__"],
    deps = [
        "//base",
        "//coordinator/cache",
        "//coordinator/image",
        "//coordinator/text/grammar:matcher",
        "//coordinator/tuning",
        "//proto:message",
    ],
)

cc_library(
    name = "simulation",
    testonly = True,
    srcs = glob(["testing/*.c"]),
    hdrs = glob(["testing/*.h"]),
    deps = [
        ":scheduler",
        "//base:testing",
    ],
)

small_tests(deps = [":simulation"])
