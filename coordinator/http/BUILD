cc_library(
    name = "http",
    srcs = [
        "connection.c",
        "connection.h",
        "dispatch.c",
        "dispatch.h",
        "exchange.c",
        "exchange.h",
        "grammar_task.c",
        "grammar_task.h",
        "metrics.c",
        "model_routes.c",
        "origins.c",
        "request_routes.c",
        "route.h",
        "server.c",
        "status_page.inc",
        "status_routes.c",
        "token_routes.c",
    ],
    hdrs = [
        "origins.h",
        "server.h",
    ],
    linkopts = [
        "-levent_core",
        "-levent_extra",
        "-pthread",
    ],
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//base",
        "//coordinator/api",
        "//coordinator/engine",
        "//coordinator/image:processor",
        "//coordinator/text:reply_text",
        "//coordinator/text/chat",
        "//coordinator/text/grammar",
        "//coordinator/text/json",
    ],
)

genrule(
    name = "status_page",
    srcs = ["status_page.html"],
    outs = ["status_page.inc"],
    cmd = "od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@",
)
