package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "base",
    srcs = [
        "buffer.c",
        "log.c",
        "status.c",
        "utf8.c",
    ],
    hdrs = [
        "alloc.h",
        "arena.h",
        "buffer.h",
        "clock.h",
        "log.h",
        "slice.h",
        "status.h",
        "utf8.h",
        "version.h",
    ],
)

cc_library(
    name = "json_file",
    srcs = ["json_file.c"],
    hdrs = ["json_file.h"],
    linkopts = ["-ljansson"],
    deps = [":base"],
)

cc_library(
    name = "options",
    srcs = ["options.c"],
    hdrs = ["options.h"],
    deps = [":base"],
)

cc_library(
    name = "thread_pool",
    srcs = ["thread_pool.c"],
    hdrs = ["thread_pool.h"],
    linkopts = ["-pthread"],
    deps = [":base"],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    linkopts = ["-lcmocka"],
    deps = [":base"],
)

cc_test(
    name = "options_test",
    size = "small",
    srcs = ["options_test.c"],
    deps = [
        ":options",
        ":testing",
    ],
)
