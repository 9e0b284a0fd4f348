package(default_visibility = ["//coordinator:__subpackages__"])

exports_files([
    "race_record.c",
    "race_record.h",
    "tuning.c",
    "tuning.h",
])

cc_library(
    name = "measures",
    srcs = [
        "expert_race.c",
        "split_thresholds.c",
    ],
    hdrs = [
        "expert_race.h",
        "split_thresholds.h",
    ],
    linkopts = ["-lm"],
    deps = ["//proto:message"],
)

[cc_test(
    name = source.removesuffix(".c"),
    size = "small",
    srcs = [source],
    deps = [
        ":measures",
        "//base:testing",
    ],
) for source in glob(["*_test.c"])]
