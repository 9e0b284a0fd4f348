cc_library(
    name = "chaos",
    srcs = [
        "blows.c",
        "blows.h",
        "campaign.c",
        "page.c",
        "report.c",
        "workload.c",
    ],
    hdrs = [
        "campaign.h",
        "page.h",
        "report.h",
        "workload.h",
    ],
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        ":scenario",
        "//base",
        "//coordinator/engine",
        "//coordinator/ops:html",
        "//coordinator/ops:spelling",
        "//coordinator/text/json",
    ],
)

cc_library(
    name = "scenario",
    srcs = ["scenario.c"],
    hdrs = ["scenario.h"],
    deps = [
        "//base",
        "//proto:message",
    ],
)

cc_test(
    name = "scenario_test",
    size = "small",
    srcs = ["scenario_test.c"],
    deps = [
        ":scenario",
        "//base:testing",
    ],
)
