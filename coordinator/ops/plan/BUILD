cc_library(
    name = "plan",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        "//base/host",
        "//coordinator/engine",
        "//coordinator/group",
        "//coordinator/ops:panel",
    ],
)
