cc_library(
    name = "group",
    srcs = [
        "group.c",
        "local_workers.c",
        "local_workers.h",
    ],
    hdrs = ["group.h"],
    linkopts = ["-levent_core"],
    visibility = ["//coordinator/engine:__pkg__"],
    deps = [
        ":membership",
        "//proto:base",
        "//proto:link",
    ],
)

cc_library(
    name = "membership",
    srcs = [
        "admission.c",
        "agreement.c",
        "flights.c",
        "membership.c",
        "memory_plan.c",
        "step_deadline.c",
    ],
    hdrs = [
        "admission.h",
        "agreement.h",
        "flights.h",
        "membership.h",
        "memory_plan.h",
        "step_deadline.h",
    ],
    deps = [
        "//proto:base",
        "//proto:link",
        "//proto:message",
        "//proto:shape",
    ],
)

cc_test(
    name = "membership_test",
    size = "small",
    srcs = ["membership_test.c"],
    deps = [
        ":membership",
        "//proto:testing",
    ],
)

cc_test(
    name = "memory_plan_test",
    size = "small",
    srcs = ["memory_plan_test.c"],
    deps = [
        ":membership",
        "//proto:testing",
    ],
)
