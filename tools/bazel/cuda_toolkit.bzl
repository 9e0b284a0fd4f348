"""Finds the CUDA toolkit and NCCL's header. Without them the build is CPU-only."""

_BUILD = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "runtime",
    srcs = glob(["libcudart_static.a"], allow_empty = True),
    hdrs = glob(
        ["include/*.h", "include/*.hpp", "include/crt/*", "include/nv/**", "nccl/*.h"],
        allow_empty = True,
    ),
    includes = ["include", "nccl"],
    linkopts = ["-ldl", "-lpthread", "-lrt", "-lstdc++"],
)
"""

def _first_existing(ctx, candidates):
    found = [path for path in candidates if ctx.path(path).exists]
    return found[0] if found else None

def _find_root(ctx):
    if ctx.os.environ.get("CUDA_HOME") != None:
        return ctx.os.environ["CUDA_HOME"]
    nvcc = ctx.which("nvcc")
    return str(nvcc.realpath.dirname.dirname) if nvcc else "/usr/local/cuda"

def _cuda_toolkit_impl(ctx):
    root = _find_root(ctx)
    nvcc = _first_existing(ctx, [root + "/bin/nvcc"])
    tops = [root, "{}/targets/{}-linux".format(root, "sbsa" if ctx.os.arch == "aarch64" else "x86_64")]
    runtime = _first_existing(ctx, [top + lib + "/libcudart_static.a" for top in tops for lib in ["/lib64", "/lib"]])
    nccl = _first_existing(ctx, [top + "/include/nccl.h" for top in tops + ["/usr", "/usr/local"]])
    if nvcc and not (runtime and nccl):
        fail("The CUDA toolkit in {} lacks {}. Install it, or set CUDA_HOME=none to build for the CPU alone.".format(
            root,
            "NCCL's header nccl.h (package libnccl-dev)" if runtime else "libcudart_static.a",
        ))
    if nvcc:
        ctx.symlink(ctx.path(runtime).dirname.dirname.get_child("include"), "include")
        ctx.symlink(runtime, "libcudart_static.a")
        ctx.symlink(nccl, "nccl/nccl.h")
    ctx.file("toolkit.bzl", "NVCC = {}\n".format(repr(nvcc)))
    ctx.file("BUILD", _BUILD)

cuda_toolkit = repository_rule(
    implementation = _cuda_toolkit_impl,
    environ = ["CUDA_HOME"],
    local = True,
    configure = True,
)
