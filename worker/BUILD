LOOP = [
    "control",
    "epoch",
    "faults",
    "offer",
]

cc_library(
    name = "loop",
    srcs = [name + ".c" for name in LOOP],
    hdrs = [name + ".h" for name in LOOP],
    linkopts = ["-pthread"],
    visibility = ["//worker/bench:__pkg__"],
    deps = [
        "//proto:link",
        "//proto:supervisor",
        "//proto/node",
        "//worker/model",
    ],
)

cc_binary(
    name = "lockstep-worker",
    srcs = [
        "main.c",
        "tasks.c",
        "tasks.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":loop",
        "//proto:options",
        "//worker/checkpoint",
        "//worker/doctor",
    ],
)
