cc_library(
    name = "node",
    srcs = [
        "finding.c",
        "memory.c",
        "model_folder.c",
    ],
    hdrs = [
        "finding.h",
        "memory.h",
        "model_folder.h",
    ],
    visibility = [
        "//coordinator:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//proto:base",
        "//proto:message",
        "//proto:shape",
    ],
)
