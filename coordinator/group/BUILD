cc_library(
    name = "group",
    srcs = [
        "forecast.c",
        "group.c",
        "local_workers.c",
        "panel.c",
    ],
    hdrs = [
        "forecast.h",
        "group.h",
        "local_workers.h",
        "panel.h",
    ],
    linkopts = ["-levent_core"],
    visibility = [
        "//coordinator/cli:__pkg__",
        "//coordinator/engine:__pkg__",
        "//coordinator/ops/doctor:__pkg__",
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
        "admission.c",
        "agreement.c",
        "flights.c",
        "forming.c",
        "membership.c",
        "memory_plan.c",
        "phases.h",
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
        "//base",
        "//base/host",
        "//proto:link",
        "//proto:message",
        "//proto/model:shape",
    ],
)

[cc_test(
    name = source.removesuffix(".c"),
    size = "small",
    srcs = [source],
    deps = [
        ":membership",
        "//base:testing",
    ],
) for source in glob(["*_test.c"])]
