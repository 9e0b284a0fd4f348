load("//tools/bazel:cuda.bzl", "cuda_library", "if_cuda")

cuda_library(
    name = "fixtures",
    srcs = ["fixtures.cu"],
    hdrs = ["fixtures.h"],
    deps = ["//kernels"],
)

cc_binary(
    name = "lockstep-bench",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["fixtures.h"],
    ),
    target_compatible_with = if_cuda(
        [],
        ["//tools/bazel:incompatible"],
    ),
    visibility = ["//visibility:public"],
    deps = [
        ":fixtures",
        "//base:commit_stamp",
        "//base:options",
        "//base:output",
        "//worker/model",
        "//worker/runner",
        "//worker/session:epoch",
    ],
)
