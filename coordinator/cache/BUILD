cc_library(
    name = "cache",
    srcs = [
        "page_allocator.c",
        "prefix_cache.c",
    ],
    hdrs = [
        "page_allocator.h",
        "prefix_cache.h",
    ],
    visibility = ["//coordinator/scheduler:__pkg__"],
    deps = [
        "//base",
        "//proto:message",
    ],
)
