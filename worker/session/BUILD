cc_library(
    name = "epoch",
    srcs = [
        "control.c",
        "epoch.c",
        "faults.c",
        "offer.c",
    ],
    hdrs = [
        "control.h",
        "epoch.h",
        "faults.h",
        "offer.h",
    ],
    linkopts = ["-pthread"],
    visibility = ["//worker/bench:__pkg__"],
    deps = [
        "//base/host",
        "//proto:link",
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
