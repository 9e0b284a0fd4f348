package(default_visibility = ["//coordinator:__subpackages__"])

cc_library(
    name = "reply_text",
    srcs = ["reply_text.c"],
    hdrs = ["reply_text.h"],
    deps = ["//base"],
)

cc_test(
    name = "reply_text_test",
    size = "small",
    srcs = ["reply_text_test.c"],
    deps = [
        ":reply_text",
        "//base:testing",
    ],
)
