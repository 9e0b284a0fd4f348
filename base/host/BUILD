package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "host",
    srcs = [
        "free_memory.c",
        "memory.c",
        "supervisor.c",
        "user_cache.c",
    ],
    hdrs = [
        "device_kind.h",
        "free_memory.h",
        "memory.h",
        "supervisor.h",
        "user_cache.h",
    ],
    deps = [
        "//base",
        "//base:output",
    ],
)

cc_test(
    name = "supervisor_test",
    size = "small",
    srcs = ["supervisor_test.c"],
    deps = [
        ":host",
        "//base:testing",
    ],
)

cc_test(
    name = "free_memory_test",
    size = "small",
    srcs = ["free_memory_test.c"],
    deps = [
        ":host",
        "//base:testing",
    ],
)
