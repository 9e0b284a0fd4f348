cc_library(
    name = "doctor",
    srcs = [
        "comparison.c",
        "comparison.h",
        "diagnosis.c",
        "examination.c",
    ],
    hdrs = [
        "diagnosis.h",
        "examination.h",
    ],
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//coordinator/group",
        "//coordinator/json",
        "//proto/node",
    ],
)
