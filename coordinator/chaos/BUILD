cc_library(
    name = "chaos",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//coordinator/engine",
        "//proto:base",
        "//proto:message",
    ],
)
