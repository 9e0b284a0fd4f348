cc_library(
    name = "doctor",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = ["checks.h"],
    linkopts = ["-lxxhash"],
    visibility = ["//worker:__pkg__"],
    deps = [
        "//kernels:cases",
        "//proto/node",
        "//worker/checkpoint",
        "//worker/transport",
    ],
)

cc_test(
    name = "checks_test",
    size = "small",
    srcs = ["checks_test.c"],
    deps = [
        ":doctor",
        "//proto:testing",
    ],
)
