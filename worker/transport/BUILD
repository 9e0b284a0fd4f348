load("//tools/bazel:cuda.bzl", "if_cuda")

cc_library(
    name = "transport",
    srcs = [
        "fabric.c",
        "gather_race.c",
        "gather_race.h",
        "kinds.h",
        "local_address.c",
        "nccl_log.c",
        "nccl_settings.c",
        "transport.c",
        "zmq_transport.c",
    ] + if_cuda(["nccl_transport.c"]),
    hdrs = [
        "fabric.h",
        "local_address.h",
        "nccl_log.h",
        "nccl_settings.h",
        "transport.h",
    ],
    linkopts = [
        "-ldl",
        "-lzmq",
        "-pthread",
    ],
    local_defines = if_cuda(["LOCKSTEP_CUDA"]),
    visibility = ["//worker:__subpackages__"],
    deps = ["//kernels"] + if_cuda(["@cuda//:runtime"]),
)

cc_test(
    name = "nccl_settings_test",
    size = "small",
    srcs = ["nccl_settings_test.c"],
    deps = [
        ":transport",
        "//proto:testing",
    ],
)
