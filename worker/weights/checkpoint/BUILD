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
        "//base:json_file",
        "//base:thread_pool",
        "//proto/model:shape",
        "//worker/weights:source",
    ],
)

[cc_test(
    name = name + "_test",
    size = "small",
    srcs = [name + "_test.c"],
    deps = [
        ":checkpoint",
        "//base:testing",
    ],
) for name in [
    "csf32",
    "safetensors",
]]
