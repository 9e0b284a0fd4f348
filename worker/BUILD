cc_binary(
    name = "lockstep-worker",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    linkopts = ["-pthread"],
    visibility = ["//visibility:public"],
    deps = [
        "//proto:link",
        "//proto:options",
        "//worker/checkpoint",
        "//worker/model",
    ],
)
