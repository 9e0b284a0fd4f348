cc_library(
    name = "tuning",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-lm"],
    visibility = [
        "//coordinator/engine:__pkg__",
        "//coordinator/group:__pkg__",
        "//coordinator/scheduler:__pkg__",
    ],
    deps = [
        "//base",
        "//proto:message",
        "//proto/model:shape",
    ],
)

[cc_test(
    name = source.removesuffix(".c"),
    size = "small",
    srcs = [source],
    deps = [
        ":tuning",
        "//base:testing",
    ],
) for source in glob(["*_test.c"])]
