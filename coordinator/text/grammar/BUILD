load("//tools/bazel:tests.bzl", "small_tests")

cc_library(
    name = "matcher",
    hdrs = ["matcher.h"],
    visibility = ["//coordinator/scheduler:__pkg__"],
    deps = ["//base"],
)

cc_library(
    name = "grammar",
    srcs = [
        "bounded_process.c",
        "bounded_process.h",
        "grammar.c",
        "library_calls.c",
        "library_calls.h",
        "llguidance.c",
        "llguidance.h",
        "matcher.c",
        "state.h",
    ],
    hdrs = ["grammar.h"],
    linkopts = [
        "-ldl",
        "-pthread",
        "-Wl,--dynamic-list=$(location :python_names.lds)",
    ],
    visibility = ["//coordinator:__subpackages__"],
    deps = [
        ":matcher",
        ":python_names.lds",
        "//base",
        "//coordinator/text/tokenizer",
        "//proto/model:limits",
    ],
)

cc_library(
    name = "constraint",
    srcs = [
        "argument_value.c",
        "argument_value.h",
        "call_rules.c",
        "call_rules.h",
        "constraint.c",
        "lark.c",
        "lark.h",
        "output_format.c",
        "schema.c",
        "schema.h",
        "string_formats.c",
        "string_formats.h",
    ],
    hdrs = [
        "constraint.h",
        "output_format.h",
    ],
    visibility = ["//coordinator:__subpackages__"],
    deps = [
        ":grammar",
        "//base",
        "//coordinator/text/chat",
        "//coordinator/text/json",
    ],
)

cc_library(
    name = "grammar_testing",
    testonly = True,
    srcs = ["grammar_testing.c"],
    hdrs = ["grammar_testing.h"],
    data = ["//:demo_text_files"],
    deps = [
        ":constraint",
        "//base:testing",
    ],
)

small_tests(
    timeout = "moderate",
    deps = [":grammar_testing"],
)
