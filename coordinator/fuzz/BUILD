load("//base/fuzz:fuzz.bzl", "fuzz_target")

TARGETS = {
    "request": [
        "//coordinator/api",
        "//coordinator/text/json",
    ],
    "message": ["//proto:message"],
    "reply_parser": ["//coordinator/text/chat:parser_testing"],
    "tokenizer": ["//coordinator/text/tokenizer"],
}

[fuzz_target(
    name = name,
    data = ["//:demo_text_files"],
    deps = deps + ["//coordinator/text:reply_text"],
) for name, deps in TARGETS.items()]
