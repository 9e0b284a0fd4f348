cc_library(
    name = "doctor",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = ["checks.h"],
    linkopts = ["-lxxhash"],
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
    ],
)
