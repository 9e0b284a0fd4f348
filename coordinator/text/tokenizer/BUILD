cc_library(
    name = "unicode",
    srcs = ["unicode.c"],
    hdrs = ["unicode.h"],
    textual_hdrs = ["unicode_ranges.inc"],
    visibility = ["//coordinator:__subpackages__"],
)

cc_library(
    name = "splitter",
    srcs = ["splitter.c"],
    hdrs = ["splitter.h"],
    linkopts = ["-lpcre2-8"],
    deps = [
        ":unicode",
        "//base",
    ],
)

cc_library(
    name = "bpe",
    srcs = ["bpe.c"],
    hdrs = ["bpe.h"],
    deps = ["//base"],
)

cc_library(
    name = "tokenizer",
    srcs = [
        "added_set.c",
        "added_set.h",
        "tokenizer.c",
        "tokenizer_load.c",
        "tokenizer_settings.c",
        "tokenizer_settings.h",
        "tokenizer_tables.h",
        "vocabulary.c",
        "vocabulary.h",
    ],
    hdrs = ["tokenizer.h"],
    linkopts = ["-lxxhash"],
    visibility = ["//coordinator:__subpackages__"],
    deps = [
        ":bpe",
        ":splitter",
        ":unicode",
        "//base",
        "//base:json_file",
        "//proto/model:limits",
    ],
)

cc_test(
    name = "bpe_test",
    size = "small",
    srcs = ["bpe_test.c"],
    linkopts = ["-lcmocka"],
    deps = [":bpe"],
)

cc_test(
    name = "splitter_test",
    size = "small",
    srcs = ["splitter_test.c"],
    linkopts = ["-lcmocka"],
    deps = [
        ":splitter",
        "//base",
    ],
)

cc_test(
    name = "tokenizer_test",
    size = "small",
    srcs = ["tokenizer_test.c"],
    linkopts = [
        "-lcmocka",
        "-pthread",
    ],
    deps = [
        ":splitter",
        ":tokenizer",
        "//base",
    ],
)

cc_binary(
    name = "tokenizer_probe",
    testonly = True,
    srcs = ["tokenizer_probe.c"],
    linkopts = ["-ljansson"],
    deps = [
        ":splitter",
        ":tokenizer",
        "//base",
    ],
)
