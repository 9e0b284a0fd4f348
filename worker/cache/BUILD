package(default_visibility = ["//worker:__subpackages__"])

cc_library(
    name = "cache",
    srcs = [
        "labels.c",
        "layout.c",
        "store.c",
        "transfers.c",
    ],
    hdrs = [
        "labels.h",
        "layout.h",
        "store.h",
        "transfers.h",
    ],
    deps = [
        "//worker/parallel:broadcast",
        "//worker/parallel:sharding",
    ],
)
