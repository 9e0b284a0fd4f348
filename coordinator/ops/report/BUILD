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
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//base",
        "//base:json_file",
        "//base:options",
        "//base:trim",
        "//coordinator/ops:http_client",
        "//coordinator/ops:line_endings",
        "//coordinator/ops:spelling",
        "//proto:link",
    ],
)
