package(default_visibility = [
    "//coordinator:__subpackages__",
    "//kernels:__subpackages__",
    "//proto:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "base",
    srcs = [
        "log.c",
        "status.c",
    ],
    hdrs = [
        "alloc.h",
        "clock.h",
        "limits.h",
        "log.h",
        "slice.h",
        "status.h",
        "version.h",
    ],
)

cc_library(
    name = "json_file",
    srcs = ["json_file.c"],
    hdrs = ["json_file.h"],
    linkopts = ["-ljansson"],
    deps = [":base"],
)

cc_library(
    name = "options",
    srcs = ["options.c"],
    hdrs = ["options.h"],
    deps = [":base"],
)

cc_library(
    name = "shape",
    srcs = [
        "config_fields.c",
        "config_fields.h",
        "pack_check.c",
        "shape.c",
    ],
    hdrs = [
        "pack_check.h",
        "shape.h",
    ],
    linkopts = ["-lxxhash"],
    deps = [
        ":base",
        ":json_file",
    ],
)

genrule(
    name = "wire",
    srcs = ["messages.proto"],
    outs = [
        "messages.pb-c.c",
        "messages.pb-c.h",
    ],
    cmd = "protoc-c --c_out=$(GENDIR) $<",
    visibility = ["//visibility:private"],
)

cc_library(
    name = "message",
    srcs = [
        "message.c",
        "message_decode.c",
        "message_encode.c",
        ":wire",
    ],
    hdrs = ["message.h"],
    linkopts = ["-lprotobuf-c"],
    deps = [":base"],
)

cc_library(
    name = "link",
    srcs = [
        "cluster_key.c",
        "link.c",
    ],
    hdrs = [
        "cluster_key.h",
        "link.h",
    ],
    linkopts = ["-lzmq"],
    deps = [
        ":base",
        ":message",
    ],
)

cc_library(
    name = "supervisor",
    srcs = ["supervisor.c"],
    hdrs = ["supervisor.h"],
    deps = [":base"],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    linkopts = ["-lcmocka"],
    deps = [":base"],
)

cc_test(
    name = "link_test",
    size = "small",
    srcs = ["link_test.c"],
    deps = [
        ":link",
        ":testing",
    ],
)

cc_test(
    name = "supervisor_test",
    size = "small",
    srcs = ["supervisor_test.c"],
    deps = [
        ":supervisor",
        ":testing",
    ],
)

cc_test(
    name = "message_test",
    size = "small",
    srcs = ["message_test.c"],
    deps = [
        ":message",
        ":testing",
    ],
)

cc_test(
    name = "options_test",
    size = "small",
    srcs = ["options_test.c"],
    deps = [
        ":options",
        ":testing",
    ],
)

cc_test(
    name = "shape_test",
    size = "small",
    srcs = ["shape_test.c"],
    deps = [
        ":json_file",
        ":shape",
        ":testing",
    ],
)
