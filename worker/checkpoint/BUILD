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
        "//worker/ring",
    ],
)

[cc_test(
    name = name + "_test",
    size = "small",
    srcs = [name + "_test.c"],
    deps = [
        ":checkpoint",
        "//proto:testing",
    ],
) for name in [
    "csf32",
    "safetensors",
]]
