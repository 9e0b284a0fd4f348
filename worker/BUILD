cc_binary(
    name = "lockstep-worker",
    srcs = ["main.c"],
    visibility = ["//visibility:public"],
    deps = [
        "//base:build_fingerprint",
        "//base:commit_stamp",
        "//base:options",
        "//worker/session:tasks",
        "//worker/weights/checkpoint",
    ],
)
