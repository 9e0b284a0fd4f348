cc_library(
    name = "http",
    srcs = [
        "background.c",
        "background.h",
        "completion_request.c",
        "completion_request.h",
        "completions.c",
        "exchange.c",
        "exchange.h",
        "fields.c",
        "fields.h",
        "metrics.c",
        "route.h",
        "server.c",
        "status_routes.c",
        "token_routes.c",
    ],
    hdrs = ["server.h"],
    linkopts = [
        "-levent_core",
        "-levent_extra",
        "-pthread",
    ],
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        ":json_text",
        "//coordinator/engine",
        "//coordinator/reply",
        "//proto:base",
    ],
)

cc_library(
    name = "json_text",
    srcs = ["json_text.c"],
    hdrs = ["json_text.h"],
    linkopts = ["-ljansson"],
    deps = [
        "//coordinator/reply",
        "//proto:base",
    ],
)

cc_test(
    name = "json_text_test",
    size = "small",
    srcs = ["json_text_test.c"],
    deps = [
        ":json_text",
        "//proto:testing",
    ],
)
