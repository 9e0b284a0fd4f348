load("@cuda//:toolkit.bzl", "NVCC")
load(":cuda.bzl", "if_cuda")

exports_files(["compile_cuda"])

sh_test(
    name = "compile_cuda_checks_test",
    size = "small",
    timeout = "moderate",
    srcs = ["compile_cuda_test"],
    args = [str(NVCC)],
    data = ["compile_cuda"],
    target_compatible_with = if_cuda(
        [],
        [":incompatible"],
    ),
)

config_setting(
    name = "cuda_off",
    define_values = {"cuda": "off"},
    visibility = ["//visibility:public"],
)

# Bazel's own @platforms//:incompatible would download a repository.
constraint_setting(name = "never")

constraint_value(
    name = "incompatible",
    constraint_setting = ":never",
    visibility = ["//visibility:public"],
)
