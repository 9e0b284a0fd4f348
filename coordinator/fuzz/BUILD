TARGETS = {
    "inference": [
        "//coordinator/api",
        "//coordinator/json",
    ],
    "message": ["//proto:message"],
    "reply_parser": ["//coordinator/chat:parser_testing"],
    "tokenizer": ["//coordinator/text:tokenizer"],
}

cc_library(
    name = "mutate",
    testonly = True,
    srcs = ["mutate.c"],
    hdrs = ["fuzz.h"],
    deps = [
        "//coordinator/reply",
        "//proto:testing",
    ],
)

[cc_test(
    name = name + "_test",
    size = "small",
    srcs = [
        name + "_fuzz.c",
        "seeded_run.c",
    ],
    args = ["$(location %s)" % file for file in glob(["corpus/%s/*" % name])],
    data = glob(["corpus/%s/*" % name]) + ["//:demo_text_files"],
    deps = deps + [":mutate"],
) for name, deps in TARGETS.items()]

# These need --config=fuzz.
[cc_binary(
    name = name + "_fuzzer",
    testonly = True,
    srcs = [
        name + "_fuzz.c",
        "libfuzzer_mutator.c",
    ],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = deps + [":mutate"],
) for name, deps in TARGETS.items()]
