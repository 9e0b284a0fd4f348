cc_library(
    name = "reply",
    srcs = [
        "buffer.c",
        "reply_text.c",
        "utf8.c",
    ],
    hdrs = [
        "buffer.h",
        "reply_text.h",
        "utf8.h",
    ],
    visibility = ["//coordinator:__subpackages__"],
    deps = ["//proto:base"],
)

cc_test(
    name = "reply_text_test",
    size = "small",
    srcs = ["reply_text_test.c"],
    deps = [
        ":reply",
        "//proto:testing",
    ],
)
