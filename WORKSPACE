workspace(name = "lockstep")

load("//tools/bazel:cuda_toolkit.bzl", "cuda_toolkit")
load("//tools/bazel:offline.bzl", "offline_repositories")

offline_repositories()

cuda_toolkit(name = "cuda")
