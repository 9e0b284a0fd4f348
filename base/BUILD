package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "base",
    srcs = [
        "buffer.c",
        "log.c",
        "status.c",
        "utf8.c",
        "version.c",
    ],
    hdrs = [
        "alloc.h",
        "arena.h",
        "buffer.h",
        "clock.h",
        "commit_stamp.h",
        "folders.h",
        "log.h",
        "slice.h",
        "status.h",
        "utf8.h",
        "version.h",
    ],
)

genrule(
    name = "commit_stamp_source",
    outs = ["commit_stamp.c"],
    cmd = """
commit=$$(sed -n 's/^STABLE_COMMIT //p' bazel-out/stable-status.txt)
cat >$@ <<END
#include "base/commit_stamp.h"
const struct commit_stamp COMMIT_STAMP = {"lockstep commit", "$${commit:-unknown}"};
END
""",
    stamp = True,
)

# Only shipped programs link this, since it changes with every commit.
cc_library(
    name = "commit_stamp",
    srcs = ["commit_stamp.c"],
    # The linker's build id covers the stamp, and would bring it into build_fingerprint().
    linkopts = ["-Wl,--build-id=none"],
    deps = [":base"],
    alwayslink = True,
)

cc_library(
    name = "build_fingerprint",
    srcs = ["build_fingerprint.c"],
    hdrs = ["build_fingerprint.h"],
    linkopts = ["-lxxhash"],
    deps = [":base"],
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
    deps = [
        ":base",
        ":trim",
    ],
)

cc_library(
    name = "output",
    srcs = ["output.c"],
    hdrs = ["output.h"],
    deps = [":base"],
)

cc_library(
    name = "trim",
    hdrs = ["trim.h"],
    deps = [":base"],
)

cc_library(
    name = "thread_pool",
    srcs = ["thread_pool.c"],
    hdrs = ["thread_pool.h"],
    linkopts = ["-pthread"],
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
    name = "options_test",
    size = "small",
    srcs = ["options_test.c"],
    deps = [
        ":options",
        ":testing",
    ],
)
