cc_binary(
    name = "lockstep",
    srcs = ["main.c"],
    visibility = ["//visibility:public"],
    deps = [
        "//base",
        "//base:commit_stamp",
        "//base:output",
        "//coordinator/cli",
    ],
)
