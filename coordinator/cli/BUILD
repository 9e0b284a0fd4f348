cc_library(
    name = "cli",
    srcs = [
        "generate.c",
        "printer.c",
        "printer.h",
        "runtime.c",
        "runtime.h",
        "serve.c",
        "settings.c",
        "settings.h",
    ],
    hdrs = ["commands.h"],
    visibility = ["//coordinator:__pkg__"],
    deps = [
        "//coordinator/engine",
        "//coordinator/http",
        "//coordinator/reply",
        "//proto:base",
        "//proto:options",
    ],
)
