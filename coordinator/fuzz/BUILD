load("//proto/fuzz:fuzz.bzl", "fuzz_target")

TARGETS = {
    "inference": [
        "//coordinator/api",
        "//coordinator/json",
    ],
    "message": ["//proto:message"],
    "reply_parser": ["//coordinator/chat:parser_testing"],
    "tokenizer": ["//coordinator/text:tokenizer"],
}

[fuzz_target(
    name = name,
    data = ["//:demo_text_files"],
    deps = deps + ["//coordinator/reply"],
) for name, deps in TARGETS.items()]
