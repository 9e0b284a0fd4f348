cc_library(
    name = "scheduler",
    srcs = [
        "page_pool.c",
        "page_pool.h",
        "row_split.c",
        "scheduler.c",
    ],
    hdrs = [
        "row_split.h",
        "scheduler.h",
    ],
    visibility = ["//coordinator/engine:__pkg__"],
    deps = [
        "//proto:base",
        "//proto:message",
    ],
)
