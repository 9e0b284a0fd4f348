cc_library(
    name = "keys",
    srcs = [
        "cache_key.c",
        "key_table.c",
    ],
    hdrs = [
        "cache_key.h",
        "key_table.h",
    ],
    linkopts = ["-lxxhash"],
    visibility = ["//visibility:public"],
    deps = [
        "//base",
        "//proto/model:limits",
    ],
)

cc_library(
    name = "files",
    srcs = ["cache_files.c"],
    hdrs = ["cache_files.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":keys",
        "//proto:message",
    ],
)
