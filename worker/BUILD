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
