package(default_visibility = [
    "//coordinator/fuzz:__pkg__",
    "//worker/fuzz:__pkg__",
])

exports_files([
    "libfuzzer_mutator.c",
    "seeded_run.c",
])

cc_library(
    name = "mutate",
    testonly = True,
    srcs = ["mutate.c"],
    hdrs = ["fuzz.h"],
    deps = [
        "//base",
        "//base:testing",
    ],
)
