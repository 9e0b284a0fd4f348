package(default_visibility = ["//coordinator:__subpackages__"])

# This is all that the chat format and the scheduler know of images.
cc_library(
    name = "image",
    hdrs = ["image.h"],
    deps = [
        "//base",
        "//proto:message",
        "//proto/cache:keys",
    ],
)

cc_library(
    name = "processor",
    srcs = [
        "bitmap.c",
        "canvas.c",
        "data_url.c",
        "decode.c",
        "processor.c",
        "processor_config.c",
        "resize.c",
        "resize.h",
    ] + glob(["formats/*"]),
    hdrs = [
        "bitmap.h",
        "canvas.h",
        "data_url.h",
        "decode.h",
        "processor.h",
        "processor_config.h",
    ],
    linkopts = [
        "-lexif",
        "-lgif",
        "-ljpeg",
        "-lm",
        "-lpng",
        "-lsodium",
        "-lwebp",
        "-lwebpdemux",
        "-pthread",
    ],
    deps = [
        ":image",
        "//base",
        "//base:json_file",
    ],
)
