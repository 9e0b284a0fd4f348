cc_library(
    name = "scheduler",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//coordinator/engine:__pkg__"],
    deps = [
        "//proto:base",
        "//proto:message",
    ],
)

[cc_test(
    name = source.removesuffix(".c"),
    size = "small",
    srcs = [source],
    deps = [
        ":scheduler",
        "//proto:testing",
    ],
) for source in glob(["*_test.c"])]
