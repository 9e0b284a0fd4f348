load("//tools/bazel:tests.bzl", "small_tests")

cc_library(
    name = "group",
    srcs = [
        "channel.c",
        "group.c",
        "local_workers.c",
    ],
    hdrs = [
        "channel.h",
        "group.h",
        "local_workers.h",
    ],
    linkopts = ["-levent_core"],
    visibility = [
        "//coordinator/engine:__pkg__",
        "//coordinator/ops:__subpackages__",
    ],
    deps = [
        ":membership",
        "//base",
        "//base/host",
        "//proto:link",
    ],
)

cc_library(
    name = "membership",
    srcs = [
        "adoption.c",
        "adoption.h",
        "agreement.c",
        "compatibility.c",
        "epoch.c",
        "epoch.h",
        "flights.c",
        "forming.c",
        "forming.h",
        "membership.c",
        "memory_plan.c",
    ],
    hdrs = [
        "agreement.h",
        "compatibility.h",
        "flights.h",
        "membership.h",
        "memory_plan.h",
    ],
    deps = [
        "//base",
        "//base/host",
        "//coordinator/tuning",
        "//proto:link",
        "//proto:message",
        "//proto/model:shape",
    ],
)

small_tests(deps = [":membership"])
