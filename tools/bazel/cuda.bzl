"""Compiles CUDA sources with nvcc into ordinary C libraries."""

load("@cuda//:toolkit.bzl", "NVCC")

# H100, RTX PRO 6000 and GB10. `--define=cuda_archs=121a` builds for fewer.
_ARCHS = "90a,120a,121a"

# Both get the same machine code from their family's PTX, which is then made only once.
_SHARED_PTX = {"120a": "120f", "121a": "120f"}

def if_cuda(present, absent = []):
    """`present` in a build with the CUDA backend, else `absent`."""
    if not NVCC:
        return absent
    return select({"//tools/bazel:cuda_off": absent, "//conditions:default": present})

def _cuda_objects_impl(ctx):
    headers = depset(
        ctx.files.hdrs,
        transitive = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps],
    )
    flags = ["-c", "-O3", "-std=c++20", "-I.", "-Werror=all-warnings", "-Xcompiler=-fPIC,-Wall,-Werror"]

    # The C headers state their limits as enumerators.
    flags.append("-Xcompiler=-Wno-deprecated-enum-enum-conversion,-Wno-deprecated-enum-float-conversion")

    # Only an explicit fmaf() fuses, so two kernels that share an expression share its bits.
    flags.append("-fmad=false")
    for arch in ctx.var.get("cuda_archs", _ARCHS).split(","):
        flags.append("-gencode=arch=compute_{},code=sm_{}".format(_SHARED_PTX.get(arch, arch), arch))
    checks = ["--allow-spills"] if ctx.var.get("cuda_spills") == "allow" else []
    objects = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("{}/{}.o".format(ctx.label.name, source.short_path))
        ctx.actions.run(
            executable = ctx.executable._compile,
            arguments = checks + [NVCC] + flags + [source.path, "-o", output.path],
            inputs = depset([source], transitive = [headers]),
            outputs = [output],
            mnemonic = "CudaCompile",
            progress_message = "Compiling " + source.short_path,
            use_default_shell_env = True,
        )
        objects.append(output)
    return [DefaultInfo(files = depset(objects))]

_cuda_objects = rule(
    implementation = _cuda_objects_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_compile": attr.label(default = ":compile_cuda", allow_single_file = True, executable = True, cfg = "exec"),
    },
)

def cuda_library(name, srcs, hdrs = [], private_hdrs = [], deps = [], **kwargs):
    """A C library of CUDA sources, which is empty in a CPU-only build.

    Args:
      name: the library's name.
      srcs: `.cu` files.
      hdrs: the C headers that it offers.
      private_hdrs: headers that only `srcs` include.
      deps: C libraries that `srcs` use.
      **kwargs: passed to cc_library.
    """
    _cuda_objects(name = name + "_objects", srcs = if_cuda(srcs), hdrs = hdrs + private_hdrs, deps = deps)
    native.cc_library(
        name = name,
        srcs = if_cuda([name + "_objects"]),
        hdrs = hdrs,
        deps = deps + if_cuda(["@cuda//:runtime"]),
        **kwargs
    )
