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
