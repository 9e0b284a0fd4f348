package(default_visibility = [
    "//coordinator:__subpackages__",
    "//worker:__subpackages__",
])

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
        "finding.c",
        "message.c",
        "message_decode.c",
        "message_encode.c",
        ":wire",
    ],
    hdrs = [
        "finding.h",
        "message.h",
    ],
    linkopts = ["-lprotobuf-c"],
    deps = [
        "//base",
        "//base/host",
        "//proto/model:limits",
    ],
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
        ":message",
        "//base",
    ],
)

cc_test(
    name = "link_test",
    size = "small",
    srcs = ["link_test.c"],
    deps = [
        ":link",
        "//base:testing",
    ],
)

cc_test(
    name = "message_test",
    size = "small",
    srcs = ["message_test.c"],
    deps = [
        ":message",
        "//base:testing",
    ],
)
