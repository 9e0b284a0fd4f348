PUBLIC_HEADERS = [
    "agenda.h",
    "burst.h",
    "group_target.h",
    "measure.h",
    "report.h",
    "results.h",
    "server_target.h",
    "target.h",
]

cc_library(
    name = "bench",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS + ["*_test.c"],
    ),
    hdrs = PUBLIC_HEADERS,
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//base",
        "//coordinator/engine",
        "//coordinator/ops:html",
        "//coordinator/ops:http_client",
        "//coordinator/ops:number_list",
        "//coordinator/ops:own_engine",
        "//coordinator/ops:spelling",
        "//coordinator/text/chat",
        "//coordinator/text/json",
        "//proto/model:shape",
    ],
)

cc_test(
    name = "measure_test",
    size = "small",
    srcs = ["measure_test.c"],
    deps = [
        ":bench",
        "//base:testing",
    ],
)
