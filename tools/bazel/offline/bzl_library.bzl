"""Skylib's bzl_library, as far as Bazel's own repositories use it."""

def bzl_library(name, srcs = [], visibility = None, **_kwargs):
    native.filegroup(name = name, srcs = srcs, visibility = visibility)
