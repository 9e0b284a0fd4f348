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

cc_test(
    name = "row_split_test",
    size = "small",
    srcs = ["row_split_test.c"],
    deps = [
        ":scheduler",
        "//proto:testing",
    ],
)

cc_test(
    name = "scheduler_test",
    size = "small",
    srcs = ["scheduler_test.c"],
    deps = [
        ":scheduler",
        "//proto:testing",
    ],
)
