load("//tools/bazel:cuda.bzl", "if_cuda")

cc_library(
    name = "transport",
    srcs = [
        "gather_race.c",
        "gather_race.h",
        "kinds.h",
        "local_address.c",
        "local_address.h",
        "transport.c",
        "zmq_transport.c",
    ] + if_cuda(["nccl_transport.c"]),
    hdrs = ["transport.h"],
    linkopts = ["-lzmq"],
    local_defines = if_cuda(["LOCKSTEP_CUDA"]),
    visibility = ["//worker:__subpackages__"],
    deps = ["//kernels"] + if_cuda(["@cuda//:runtime"]),
)
