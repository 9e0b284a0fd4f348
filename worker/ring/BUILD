cc_library(
    name = "ring",
    srcs = ["ring.c"],
    hdrs = ["ring.h"],
    linkopts = ["-pthread"],
    visibility = ["//worker:__subpackages__"],
    deps = ["//proto:base"],
)
