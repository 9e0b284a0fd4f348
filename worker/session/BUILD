cc_library(
    name = "epoch",
    srcs = [
        "control.c",
        "epoch.c",
        "faults.c",
        "lasting_cache.c",
        "offer.c",
        "termination.c",
    ],
    hdrs = [
        "control.h",
        "epoch.h",
        "faults.h",
        "lasting_cache.h",
        "offer.h",
        "termination.h",
    ],
    linkopts = ["-pthread"],
    visibility = ["//worker/bench:__pkg__"],
    deps = [
        "//base/host",
        "//proto:link",
        "//worker/cache/disk",
        "//worker/runner",
    ],
)

cc_library(
    name = "tasks",
    srcs = ["tasks.c"],
    hdrs = ["tasks.h"],
    visibility = ["//worker:__pkg__"],
    deps = [
        ":epoch",
        "//worker/doctor",
    ],
)

cc_test(
    name = "epoch_test",
    size = "small",
    srcs = ["epoch_test.c"],
    deps = [
        ":epoch",
        "//worker/runner:testing",
    ],
)
