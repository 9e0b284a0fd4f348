cc_library(
    name = "engine",
    srcs = [
        "engine.c",
        "model.c",
        "user_turn.c",
    ],
    hdrs = [
        "engine.h",
        "model.h",
        "request.h",
        "user_turn.h",
    ],
    visibility = [
        "//coordinator/cli:__pkg__",
        "//coordinator/http:__pkg__",
    ],
    deps = [
        "//coordinator/group",
        "//coordinator/reply",
        "//coordinator/scheduler",
        "//coordinator/text:tokenizer",
        "//proto:base",
        "//proto:json_file",
        "//proto:shape",
    ],
)
