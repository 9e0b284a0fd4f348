cc_binary(
    name = "lockstep",
    srcs = ["main.c"],
    visibility = ["//visibility:public"],
    deps = [
        "//coordinator/cli",
        "//proto:base",
    ],
)
