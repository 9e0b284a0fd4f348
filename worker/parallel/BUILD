package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "sharding",
    srcs = ["sharding.c"],
    hdrs = [
        "sharding.h",
        "tensor.h",
    ],
    deps = [
        "//kernels",
        "//proto:message",
        "//proto/model:shape",
    ],
)

cc_library(
    name = "broadcast",
    srcs = ["broadcast.c"],
    hdrs = ["broadcast.h"],
    deps = ["//worker/transport"],
)

cc_library(
    name = "collectives",
    srcs = ["collectives.c"],
    hdrs = ["collectives.h"],
    deps = ["//worker/runner:pass"],
)
