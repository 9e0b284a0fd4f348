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
        "//proto:supervisor",
        "//proto/node",
        "//worker/checkpoint",
        "//worker/doctor",
        "//worker/model",
    ],
)
