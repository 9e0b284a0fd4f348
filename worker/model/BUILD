cc_library(
    name = "model",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//worker:__subpackages__"],
    deps = [
        "//kernels",
        "//proto:shape",
        "//worker/ring",
        "//worker/transport",
    ],
)
