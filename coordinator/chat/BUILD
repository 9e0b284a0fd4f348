cc_library(
    name = "chat",
    srcs = [
        "call_arguments.c",
        "chat_format.c",
        "conversation.c",
        "reply_parser.c",
        "reply_tags.c",
        "reply_tags.h",
    ],
    hdrs = [
        "call_arguments.h",
        "chat_format.h",
        "conversation.h",
        "reply_parser.h",
    ],
    linkopts = ["-lxxhash"],
    visibility = ["//coordinator:__subpackages__"],
    deps = [
        "//coordinator/json",
        "//coordinator/reply",
        "//coordinator/text:tokenizer",
        "//coordinator/text:unicode",
        "//proto:base",
    ],
)

cc_library(
    name = "parser_testing",
    testonly = True,
    srcs = ["parser_testing.c"],
    hdrs = ["parser_testing.h"],
    visibility = ["//coordinator/fuzz:__pkg__"],
    deps = [
        ":chat",
        "//coordinator/json",
        "//coordinator/reply",
        "//coordinator/text:unicode",
        "//proto:base",
    ],
)

cc_test(
    name = "reply_parser_test",
    size = "small",
    srcs = ["reply_parser_test.c"],
    deps = [
        ":chat",
        ":parser_testing",
        "//proto:testing",
    ],
)
