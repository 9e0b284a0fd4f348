filegroup(
    name = "demo_text_files",
    srcs = glob(["deploy/demo/*.json"]),
    visibility = ["//coordinator/fuzz:__pkg__"],
)
