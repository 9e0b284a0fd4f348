# The model sees `pass` and `ops`, and nothing of how the list is run.
cc_library(
    name = "pass",
    srcs = ["op_list.c"],
    hdrs = [
        "op_list.h",
        "pass.h",
        "step.h",
    ],
    visibility = ["//worker/parallel:__pkg__"],
    deps = [
        "//worker/cache",
        "//worker/weights",
    ],
)

cc_library(
    name = "ops",
    srcs = [
        "ops/attention.c",
        "ops/exl3.c",
        "ops/exl3.h",
        "ops/gemm.c",
        "ops/indexer.c",
        "ops/moe.c",
        "ops/quantise.c",
        "ops/rowwise.c",
        "ops/vision.c",
    ],
    hdrs = [
        "ops/ops.h",
        "ops/vision.h",
    ],
    visibility = ["//worker/model:__pkg__"],
    deps = [
        ":pass",
        "//worker/parallel:collectives",
    ],
)

cc_library(
    name = "runner",
    srcs = [
        "executor.c",
        "graphs.c",
        "history.c",
        "plan_check.c",
        "profiler.c",
        "runner.c",
        "schedule.c",
        "settle.c",
        "split_timing.c",
        "step_builder.c",
        "tower.c",
    ],
    hdrs = [
        "executor.h",
        "graphs.h",
        "history.h",
        "plan_check.h",
        "profiler.h",
        "runner.h",
        "schedule.h",
        "split_timing.h",
        "step_builder.h",
        "tower.h",
    ],
    visibility = [
        "//worker/bench:__pkg__",
        "//worker/session:__pkg__",
    ],
    deps = [
        ":pass",
        "//worker/model",
        "//worker/transport",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = glob(["testing/*.c"]),
    hdrs = glob(["testing/*.h"]),
    visibility = ["//worker/session:__pkg__"],
    deps = [
        ":runner",
        "//base:testing",
    ],
)

cc_test(
    name = "graphs_test",
    size = "small",
    srcs = ["graphs_test.c"],
    deps = [":testing"],
)

cc_test(
    name = "schedule_test",
    size = "small",
    srcs = ["schedule_test.c"],
    deps = [":testing"],
)
