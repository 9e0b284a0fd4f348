load("//tools/bazel:tests.bzl", "small_tests")

cc_library(
    name = "engine",
    srcs = glob(
        ["*.c"],
        exclude = ["*_test.c"],
    ) + ["state.h"],
    hdrs = glob(
        ["*.h"],
        exclude = ["state.h"],
    ),
    linkopts = ["-pthread"],
    visibility = [
        "//coordinator/api:__pkg__",
        "//coordinator/cli:__pkg__",
        "//coordinator/http:__pkg__",
        "//coordinator/ops:__subpackages__",
    ],
    deps = [
        "//base",
        "//base:json_file",
        "//base/host",
        "//coordinator/cache",
        "//coordinator/group",
        "//coordinator/image:processor",
        "//coordinator/scheduler",
        "//coordinator/text:reply_text",
        "//coordinator/text/grammar",
        "//coordinator/text/tokenizer",
        "//coordinator/tuning",
        "//proto/model:shape",
    ],
)

small_tests(deps = [":engine"])
