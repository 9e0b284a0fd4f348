cc_library(
    name = "checkpoint",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-lxxhash"],
    visibility = ["//worker:__subpackages__"],
    deps = [
        "//proto:json_file",
        "//worker/model",
    ],
)
