package(default_visibility = [
    "//coordinator/cli:__pkg__",
    "//coordinator/ops:__subpackages__",
])

cc_library(
    name = "command_loop",
    hdrs = ["command_loop.h"],
    linkopts = ["-levent_core"],
    deps = ["//base"],
)

cc_library(
    name = "draft_file",
    srcs = ["draft_file.c"],
    hdrs = ["draft_file.h"],
    deps = ["//base"],
)

cc_library(
    name = "html",
    hdrs = ["html.h"],
)

cc_library(
    name = "http_client",
    srcs = ["http_client.c"],
    hdrs = ["http_client.h"],
    linkopts = ["-levent_extra"],
    deps = [
        ":command_loop",
        "//base",
    ],
)

cc_library(
    name = "line_endings",
    hdrs = ["line_endings.h"],
    deps = ["//base"],
)

cc_library(
    name = "number_list",
    srcs = ["number_list.c"],
    hdrs = ["number_list.h"],
    deps = ["//base"],
)

cc_library(
    name = "own_engine",
    srcs = ["own_engine.c"],
    hdrs = ["own_engine.h"],
    deps = [
        ":command_loop",
        "//coordinator/engine",
    ],
)

cc_library(
    name = "panel",
    srcs = ["panel.c"],
    hdrs = ["panel.h"],
    deps = [
        "//base",
        "//coordinator/group",
    ],
)

cc_library(
    name = "spelling",
    hdrs = ["spelling.h"],
    deps = ["//proto:message"],
)
