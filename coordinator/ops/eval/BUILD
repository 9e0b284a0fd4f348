cc_library(
    name = "eval",
    srcs = [
        "driver.c",
        "evaluation.c",
        "filler.c",
        "layout_check.c",
        "needle.c",
        "passage.c",
        "report_json.c",
        "report_table.c",
        "saved_run.c",
        "text_file.c",
    ],
    hdrs = [
        "driver.h",
        "evaluation.h",
        "filler.h",
        "layout_check.h",
        "needle.h",
        "passage.h",
        "report.h",
        "saved_run.h",
        "text_file.h",
    ],
    linkopts = ["-lxxhash"],
    visibility = ["//coordinator/cli:__pkg__"],
    deps = [
        ":scores",
        "//base",
        "//coordinator/ops:draft_file",
        "//coordinator/ops:line_endings",
        "//coordinator/ops:number_list",
        "//coordinator/ops:own_engine",
        "//coordinator/ops:spelling",
        "//coordinator/text/chat",
        "//coordinator/text/json",
        "//coordinator/text/tokenizer",
        "//coordinator/text/tokenizer:unicode",
    ],
)

cc_library(
    name = "scores",
    srcs = ["scores.c"],
    hdrs = ["scores.h"],
    linkopts = ["-lm"],
    deps = ["//proto/model:limits"],
)

cc_test(
    name = "scores_test",
    size = "small",
    srcs = ["scores_test.c"],
    deps = [
        ":scores",
        "//base:testing",
    ],
)
