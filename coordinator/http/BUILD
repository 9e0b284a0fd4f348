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
        "page_route.c",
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
    srcs = glob(["status_page/*"]),
    outs = ["status_page.inc"],
    cmd = "awk -f $(location status_page/join.awk) $(location status_page/page.html) > $@.html && " +
          "od -An -v -tu1 $@.html | sed 's/[0-9][0-9]*/&,/g' > $@",
)
