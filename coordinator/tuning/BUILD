load("//tools/bazel:tests.bzl", "small_tests")

cc_library(
    name = "tuning",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
    visibility = [
        "//coordinator/engine:__pkg__",
        "//coordinator/group:__pkg__",
        "//coordinator/scheduler:__pkg__",
    ],
    deps = [
        "//base",
        "//base/host",
        "//proto:message",
        "//proto/model:shape",
    ],
)

small_tests(deps = [":tuning"])
