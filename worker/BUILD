cc_binary(
    name = "lockstep-worker",
    srcs = ["main.c"],
    visibility = ["//visibility:public"],
    deps = [
        "//base:build_fingerprint",
        "//base:commit_stamp",
        "//base:options",
        "//base:output",
        "//worker/session:tasks",
        "//worker/weights/checkpoint",
    ],
)
