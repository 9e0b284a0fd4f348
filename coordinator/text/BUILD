cc_library(
    name = "tokenizer",
    hdrs = ["tokenizer.h"],
    visibility = ["//coordinator:__subpackages__"],
    deps = ["//proto:base"],
)
