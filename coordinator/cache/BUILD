cc_library(
    name = "cache",
    srcs = glob(
        ["*.c"],
        exclude = ["lookup_bench.c"],
    ),
    hdrs = glob(["*.h"]),
    visibility = [
        "//coordinator/engine:__pkg__",
        "//coordinator/scheduler:__pkg__",
    ],
    deps = [
        "//base",
        "//proto:message",
        "//proto/cache:keys",
    ],
)

cc_binary(
    name = "lookup_bench",
    srcs = ["lookup_bench.c"],
    linkopts = ["-lm"],
    deps = [":cache"],
)
