package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "source",
    hdrs = ["source.h"],
    deps = ["//kernels"],
)

cc_library(
    name = "weights",
    srcs = [
        "loader.c",
        "quantising_source.c",
        "random_source.c",
        "vision_weights.c",
        "weights.c",
    ],
    hdrs = [
        "loader.h",
        "quantising_source.h",
        "random_source.h",
        "vision_weights.h",
        "weights.h",
    ],
    deps = [
        ":source",
        "//base:thread_pool",
        "//worker/parallel:sharding",
    ],
)
