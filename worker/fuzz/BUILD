load("//proto/fuzz:fuzz.bzl", "fuzz_target")

cc_library(
    name = "folder",
    testonly = True,
    srcs = ["folder.c"],
    hdrs = ["folder.h"],
    deps = ["//proto:base"],
)

[fuzz_target(
    name = name,
    deps = [
        ":folder",
        "//worker/checkpoint",
    ],
) for name in [
    "config",
    "index",
    "safetensors",
]]
