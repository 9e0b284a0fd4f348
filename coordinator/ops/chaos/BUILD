cc_library(
    name = "chaos",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//base",
        "//coordinator/engine",
        "//proto:message",
    ],
)
