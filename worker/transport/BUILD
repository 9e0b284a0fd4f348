load("//tools/bazel:cuda.bzl", "if_cuda")

cc_library(
    name = "transport",
    srcs = [
        "exchanges.c",
        "fabric.c",
        "kinds.h",
        "local_address.c",
        "nccl/gather_race.c",
        "nccl/gather_race.h",
        "nccl/nccl_log.c",
        "nccl/nccl_settings.c",
        "transport.c",
        "zmq/zmq_transport.c",
    ] + if_cuda(["nccl/nccl_transport.c"]),
    hdrs = [
        "fabric.h",
        "local_address.h",
        "nccl/nccl_log.h",
        "nccl/nccl_settings.h",
        "transport.h",
    ],
    linkopts = [
        "-ldl",
        "-lzmq",
        "-pthread",
    ],
    local_defines = if_cuda(["LOCKSTEP_CUDA"]),
    visibility = ["//worker:__subpackages__"],
    deps = [
        "//kernels",
        "//proto:message",
    ] + if_cuda(["@cuda//:runtime"]),
)

cc_test(
    name = "nccl_settings_test",
    size = "small",
    srcs = ["nccl/nccl_settings_test.c"],
    deps = [
        ":transport",
        "//base:testing",
    ],
)
