package(default_visibility = [
    "//coordinator:__subpackages__",
    "//kernels:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "base",
    srcs = ["status.c"],
    hdrs = [
        "alloc.h",
        "clock.h",
        "limits.h",
        "slice.h",
        "status.h",
    ],
)
