package(default_visibility = [
    "//coordinator:__subpackages__",
    "//proto:__subpackages__",
    "//worker:__subpackages__",
])

MESSAGE_HEADERS = ["message.h"] + glob(["messages/*.h"])

[
    genrule(
        name = writer,
        srcs = MESSAGE_HEADERS,
        outs = [file],
        cmd = "awk -f $(location generator/read_tags.awk) -f $(location generator/%s.awk) $(SRCS) >$@" % writer,
        tools = glob(["generator/*.awk"]),
        visibility = ["//visibility:private"],
    )
    for writer, file in [
        ("write_schema", "messages.proto"),
        ("write_codec", "codec.c"),
    ]
]

genrule(
    name = "wire",
    srcs = ["messages.proto"],
    outs = [
        "messages.pb-c.c",
        "messages.pb-c.h",
    ],
    cmd = "protoc-c --proto_path=$(GENDIR) --c_out=$(GENDIR) $<",
    visibility = ["//visibility:private"],
)

cc_library(
    name = "message",
    srcs = [
        "codec.c",
        "codec.h",
        "finding.c",
        "message.c",
        "message_check.c",
        "message_check.h",
        "messages/result.c",
        "precision.c",
        "transports.c",
        ":wire",
    ],
    hdrs = [
        "finding.h",
        "precision.h",
        "transports.h",
    ] + MESSAGE_HEADERS,
    linkopts = ["-lprotobuf-c"],
    deps = [
        "//base",
        "//base:options",
        "//base/host",
        "//proto/cache:keys",
        "//proto/model:limits",
        "//proto/model:shape",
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
        "//base:output",
        "//base:trim",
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
