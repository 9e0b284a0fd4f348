cc_library(
    name = "cache",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//coordinator/scheduler:__pkg__"],
    deps = [
        "//base",
        "//proto:message",
    ],
)
