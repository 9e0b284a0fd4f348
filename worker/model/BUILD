cc_library(
    name = "model",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//worker/bench:__pkg__",
        "//worker/runner:__pkg__",
    ],
    deps = [
        "//worker/parallel:collectives",
        "//worker/runner:ops",
    ],
)
