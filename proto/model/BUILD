package(default_visibility = [
    "//coordinator:__subpackages__",
    "//kernels:__subpackages__",
    "//proto:__subpackages__",
    "//worker:__subpackages__",
])

cc_library(
    name = "limits",
    hdrs = [
        "limits.h",
        "sampling.h",
    ],
)

cc_library(
    name = "shape",
    srcs = [
        "config_fields.c",
        "config_fields.h",
        "model_folder.c",
        "pack_check.c",
        "real_shape.c",
        "shape.c",
        "vision_config.c",
        "vision_config.h",
    ],
    hdrs = [
        "model_folder.h",
        "pack_check.h",
        "real_shape.h",
        "shape.h",
        "vision.h",
    ],
    linkopts = ["-lxxhash"],
    deps = [
        ":limits",
        "//base",
        "//base:json_file",
    ],
)

cc_test(
    name = "shape_test",
    size = "small",
    srcs = ["shape_test.c"],
    deps = [
        ":shape",
        "//base:json_file",
        "//base:testing",
    ],
)
