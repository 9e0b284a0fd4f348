cc_library(
    name = "rank",
    srcs = glob([
        "cache/*.c",
        "model/*.c",
        "parallel/*.c",
        "runner/*.c",
        "weights/*.c",
    ]),
    hdrs = glob([
        "cache/*.h",
        "model/*.h",
        "parallel/*.h",
        "runner/*.h",
        "weights/*.h",
    ]),
    visibility = ["//worker:__subpackages__"],
    deps = [
        "//base:thread_pool",
        "//kernels",
        "//proto/model:shape",
        "//worker/transport",
    ],
)

cc_binary(
    name = "lockstep-worker",
    srcs = ["main.c"],
    visibility = ["//visibility:public"],
    deps = [
        "//base:options",
        "//worker/session:tasks",
        "//worker/weights/checkpoint",
    ],
)
