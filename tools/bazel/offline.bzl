"""Stands in for the four repositories that Bazel would download, so a build needs no network."""

def offline_repositories(name = "offline"):
    for repository in ["bazel_skylib", "remote_coverage_tools", "rules_cc", "rules_python"]:
        native.local_repository(name = repository, path = "tools/bazel/" + name)
