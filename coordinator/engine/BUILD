cc_library(
    name = "engine",
    srcs = [
        "engine.c",
        "jobs.c",
        "model.c",
        "race_record.c",
        "race_record.h",
        "state.h",
        "tuning.c",
        "tuning.h",
    ],
    hdrs = [
        "engine.h",
        "histogram.h",
        "model.h",
        "request.h",
    ],
    visibility = [
        "//coordinator/api:__pkg__",
        "//coordinator/chaos:__pkg__",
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
