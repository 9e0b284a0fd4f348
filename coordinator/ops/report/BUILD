cc_library(
    name = "report",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = [
            "report.h",
            "variables.h",
        ],
    ),
    hdrs = [
        "report.h",
        "variables.h",
    ],
    linkopts = [
        "-levent_core",
        "-levent_extra",
    ],
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//base",
        "//base:json_file",
        "//base:options",
        "//base:trim",
        "//proto:link",
    ],
)
