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
        "//base",
        "//coordinator/text:reply_text",
        "//coordinator/text/json",
        "//coordinator/text/tokenizer",
        "//coordinator/text/tokenizer:unicode",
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
        "//base",
        "//coordinator/text:reply_text",
        "//coordinator/text/json",
        "//coordinator/text/tokenizer:unicode",
    ],
)

cc_test(
    name = "reply_parser_test",
    size = "small",
    srcs = ["reply_parser_test.c"],
    deps = [
        ":chat",
        ":parser_testing",
        "//base:testing",
    ],
)
