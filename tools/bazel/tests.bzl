"""Declares C tests that lie beside their code."""

def small_tests(deps, **kwargs):
    """Makes each NAME_test.c of the package a test called NAME_test.

    Args:
      deps: what the tests use besides //base:testing.
      **kwargs: passed to cc_test.
    """
    for source in native.glob(["*_test.c"]):
        native.cc_test(
            name = source.removesuffix(".c"),
            size = "small",
            srcs = [source],
            deps = deps + ["//base:testing"],
            **kwargs
        )
