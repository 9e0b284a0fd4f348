"""A fuzz target, as a test and as a fuzzer."""

def fuzz_target(name, deps, data = []):
    """Makes NAME_test, which runs corpus/NAME, and NAME_fuzzer, which needs --config=fuzz.

    Args:
      name: the source is NAME_fuzz.c.
      deps: its libraries.
      data: files that it reads.
    """
    corpus = native.glob(["corpus/%s/*" % name])
    native.cc_test(
        name = name + "_test",
        size = "small",
        srcs = [name + "_fuzz.c", "//base/fuzz:seeded_run.c"],
        args = ["$(location %s)" % file for file in corpus],
        data = corpus + data,
        deps = deps + ["//base/fuzz:mutate"],
    )
    native.cc_binary(
        name = name + "_fuzzer",
        testonly = True,
        srcs = [name + "_fuzz.c", "//base/fuzz:libfuzzer_mutator.c"],
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = deps + ["//base/fuzz:mutate"],
    )
