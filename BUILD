filegroup(
    name = "demo_text_files",
    srcs = glob(["deploy/demo/*.json"]),
    visibility = [
        "//coordinator/fuzz:__pkg__",
        "//coordinator/text/grammar:__pkg__",
    ],
)
