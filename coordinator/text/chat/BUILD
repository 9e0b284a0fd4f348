cc_library(
    name = "chat",
    srcs = [
        "argument_types.c",
        "call_arguments.c",
        "chat_format.c",
        "conversation.c",
        "reply_parser.c",
        "reply_tags.c",
        "schema_reference.c",
    ],
    hdrs = [
        "argument_types.h",
        "call_arguments.h",
        "chat_format.h",
        "conversation.h",
        "reply_parser.h",
        "reply_tags.h",
        "schema_reference.h",
    ],
    linkopts = ["-lxxhash"],
    visibility = ["//coordinator:__subpackages__"],
    deps = [
        "//base",
        "//coordinator/image",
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
