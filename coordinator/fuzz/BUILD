load("//base/fuzz:fuzz.bzl", "fuzz_target")

# libpng brings this library.
cc_library(
    name = "zlib",
    linkopts = ["-lz"],
)

TARGETS = {
    "request": [
        "//coordinator/api",
        "//coordinator/text/json",
    ],
    "image": [
        ":zlib",
        "//coordinator/image:processor",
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
