cc_library(
    name = "html",
    hdrs = ["html.h"],
    visibility = ["//coordinator/ops:__subpackages__"],
)

cc_library(
    name = "panel",
    srcs = ["panel.c"],
    hdrs = ["panel.h"],
    visibility = ["//coordinator/ops:__subpackages__"],
    deps = [
        "//base",
        "//coordinator/group",
    ],
)
