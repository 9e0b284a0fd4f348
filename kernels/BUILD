load("//tools/bazel:cuda.bzl", "cuda_library", "if_cuda")

package(default_visibility = ["//visibility:private"])

cc_library(
    name = "contracts",
    hdrs = glob(
        ["**/*.h"],
        exclude = [
            "device/cuda/*",
            "testing/*",
        ],
    ),
    deps = [
        "//base",
        "//base/host",
        "//proto/model:limits",
    ],
)

cuda_library(
    name = "cuda_operations",
    srcs = glob(["**/*.cu"]),
    hdrs = [
        "device/cuda/probe.h",
        "testing/crowd.h",
    ] + glob(["device/cuda/*.cuh"]),
    private_hdrs = glob(
        ["**/*.cuh"],
        exclude = ["device/cuda/*"],
    ),
    deps = [":contracts"],
)

cc_library(
    name = "kernels",
    srcs = glob(
        [
            "device/*.c",
            "**/*_cpu.c",
        ],
        exclude = ["**/*_test.c"],
    ) + [
        "gemm/exl3/shared_rotation.c",
        "gemm/matrix.c",
        "gemm/scaled/mma_check.c",
    ] + if_cuda(
        ["device/cuda/cuda_device.c"],
        ["device/cuda/absent.c"],
    ),
    copts = ["-O3"],
    linkopts = ["-lm"],
    visibility = ["//worker:__subpackages__"],
    deps = [
        ":contracts",
        ":cuda_operations",
    ],
)

# The worker runs these too, so that `lockstep doctor` tests the very code that serves.
cc_library(
    name = "cases",
    srcs = glob(
        [
            "**/*_test.c",
            "testing/*",
        ],
        exclude = [
            "device/contracts_test.c",
            "gemm/crowded_test.c",
            "testing/cases.h",
            "testing/crowd.*",
            "testing/main.c",
        ],
    ) + if_cuda(["gemm/crowded_test.c"]),
    hdrs = ["testing/cases.h"],
    copts = ["-O3"],
    visibility = ["//worker/doctor:__pkg__"],
    deps = [":kernels"],
    alwayslink = True,
)

# One program, so that the GPU code is linked and copied once. It tests CUDA where there is a GPU.
cc_test(
    name = "kernels_test",
    srcs = ["testing/main.c"],
    tags = ["no-sandbox"],
    deps = [
        ":cases",
        "//base:testing",
    ],
)

cc_test(
    name = "contracts_test",
    srcs = ["device/contracts_test.c"],
    deps = [
        ":kernels",
        "//base:testing",
    ],
)
