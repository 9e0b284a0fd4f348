load("//base/fuzz:fuzz.bzl", "fuzz_target")

cc_library(
    name = "folder",
    testonly = True,
    srcs = ["folder.c"],
    hdrs = ["folder.h"],
    deps = ["//base"],
)

[fuzz_target(
    name = name,
    deps = [
        ":folder",
        "//worker/parallel:sharding",
        "//worker/weights/checkpoint",
    ],
) for name in [
    "config",
    "index",
    "safetensors",
]]

fuzz_target(
    name = "cache_entry",
    deps = [
        ":folder",
        "//worker/cache/disk",
    ],
)
