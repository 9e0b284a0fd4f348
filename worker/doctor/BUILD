cc_library(
    name = "doctor",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = [
        "checks.h",
        "kernel_verdict.h",
    ],
    linkopts = [
        "-ljansson",
        "-lxxhash",
    ],
    visibility = ["//worker/session:__pkg__"],
    deps = [
        "//base/host",
        "//kernels:cases",
        "//worker/transport",
        "//worker/weights/checkpoint",
    ],
)

cc_test(
    name = "checks_test",
    size = "small",
    srcs = ["checks_test.c"],
    deps = [
        ":doctor",
        "//base:testing",
        "//worker/transport:made_up_node",
    ],
)

cc_test(
    name = "kernel_verdict_test",
    size = "small",
    srcs = ["kernel_verdict_test.c"],
    deps = [
        ":doctor",
        "//base:testing",
    ],
)
