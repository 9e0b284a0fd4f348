"""Turns `bazel aquery --output=jsonproto` on standard input into a compilation database."""

import json
import sys
from pathlib import Path

GCC_ONLY = {
    "-fno-canonical-system-headers",
    "-Wno-free-nonheap-object",
    "-Wunused-but-set-parameter",
}


def outside_sandbox(word: str, execution_root: Path) -> str:
    """Makes a path of Bazel's own usable from the checkout."""
    if word.startswith("bazel-out/"):
        return str(execution_root / word)
    if word.startswith("external/"):
        return str(execution_root.parent.parent / word)
    return word


def entry(arguments: list[str], checkout: str, execution_root: Path) -> dict[str, object]:
    flags, source = arguments[: arguments.index("-c")], arguments[arguments.index("-c") + 1]
    del flags[flags.index("-MD") : flags.index("-MF") + 2]
    flags = [outside_sandbox(word, execution_root) for word in flags if word not in GCC_ONLY]
    return {"directory": checkout, "file": source, "arguments": [*flags, "-c", source]}


def main() -> None:
    checkout, execution_root = sys.argv[1], Path(sys.argv[2])
    actions = json.load(sys.stdin)["actions"]
    entries = (entry(action["arguments"], checkout, execution_root) for action in actions)
    json.dump(list({item["file"]: item for item in entries}.values()), sys.stdout, indent=1)


if __name__ == "__main__":
    main()
