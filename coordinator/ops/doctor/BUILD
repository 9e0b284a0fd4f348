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
        "//base/host",
        "//coordinator/group",
        "//coordinator/ops:panel",
        "//coordinator/text/json",
    ],
)
