cc_library(
    name = "disk",
    srcs = [
        "index.c",
        "jobs.c",
        "pacing.c",
        "pieces.c",
        "tier.c",
    ],
    hdrs = [
        "index.h",
        "jobs.h",
        "pacing.h",
        "pieces.h",
        "tier.h",
    ],
    visibility = ["//worker:__subpackages__"],
    deps = [
        "//base:thread_pool",
        "//proto/cache:files",
        "//worker/cache",
    ],
)

cc_library(
    name = "sample_cache",
    srcs = ["testing/sample_cache.c"],
    hdrs = ["testing/sample_cache.h"],
    deps = ["//worker/cache"],
)

cc_test(
    name = "tier_test",
    size = "small",
    srcs = ["tier_test.c"],
    deps = [
        ":disk",
        ":sample_cache",
        "//base:testing",
    ],
)

cc_binary(
    name = "disk_bench",
    srcs = ["disk_bench.c"],
    linkopts = ["-lm"],
    deps = [
        ":disk",
        ":sample_cache",
        "//base:options",
    ],
)
