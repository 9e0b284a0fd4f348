cc_library(
    name = "json",
    srcs = [
        "json_parse.c",
        "json_text.c",
        "template_json.c",
    ],
    hdrs = [
        "json_parse.h",
        "json_text.h",
        "template_json.h",
    ],
    linkopts = ["-ljansson"],
    visibility = ["//coordinator:__subpackages__"],
    deps = [
        "//base",
        "//coordinator/text:reply_text",
    ],
)

cc_test(
    name = "json_test",
    size = "small",
    srcs = ["json_test.c"],
    deps = [
        ":json",
        "//base:testing",
    ],
)
