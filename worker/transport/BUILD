load("//tools/bazel:cuda.bzl", "if_cuda")

cc_library(
    name = "transport",
    srcs = [
        "exchanges.c",
        "fabric.c",
        "gather_trial.c",
        "kinds.h",
        "local_address.c",
        "nccl/gather_race.c",
        "nccl/nccl_log.c",
        "nccl/nccl_settings.c",
        "small_gathers.c",
        "transport.c",
        "zmq/zmq_transport.c",
    ] + glob(
        ["oneshot/*.c"],
        exclude = ["**/*_test.c"],
    ) + if_cuda(["nccl/nccl_transport.c"]),
    hdrs = [
        "fabric.h",
        "gather_trial.h",
        "local_address.h",
        "nccl/gather_race.h",
        "nccl/nccl_log.h",
        "nccl/nccl_settings.h",
        "small_gathers.h",
        "transport.h",
    ] + glob(["oneshot/*.h"]),
    linkopts = [
        "-ldl",
        "-lzmq",
        "-pthread",
    ],
    local_defines = if_cuda(["LOCKSTEP_CUDA"]),
    visibility = ["//worker:__subpackages__"],
    deps = [
        "//kernels",
        "//proto:message",
    ] + if_cuda(["@cuda//:runtime"]),
)

cc_library(
    name = "made_up_node",
    testonly = True,
    srcs = ["testing/made_up_node.c"],
    hdrs = ["testing/made_up_node.h"],
    visibility = ["//worker/doctor:__pkg__"],
    deps = [
        ":transport",
        "//base:testing",
    ],
)

cc_test(
    name = "nccl_settings_test",
    size = "small",
    srcs = ["nccl/nccl_settings_test.c"],
    deps = [
        ":made_up_node",
        ":transport",
        "//base:testing",
    ],
)

cc_test(
    name = "first_gathers_test",
    size = "small",
    srcs = ["first_gathers_test.c"],
    deps = [
        ":transport",
        "//base:testing",
    ],
)

cc_binary(
    name = "gather_bench",
    srcs = ["gather_bench.c"],
    deps = [
        ":transport",
        "//base:options",
    ],
)

cc_binary(
    name = "gather_bench_flag_first",
    testonly = True,
    srcs = [
        "gather_bench.c",
        "oneshot/testing/flag_first.c",
    ],
    linkopts = ["-Wl,--wrap=verbs_library_load"],
    deps = [
        ":transport",
        "//base:options",
    ],
)

[
    cc_test(
        name = name,
        size = "small",
        srcs = ["oneshot/%s.c" % name],
        tags = ["no-sandbox"],
        deps = [
            ":transport",
            "//base:testing",
        ],
    )
    for name in [
        "oneshot_test",
        "routes_test",
    ]
]
