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
