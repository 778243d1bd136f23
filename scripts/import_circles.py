"""Fails if modules of a workspace crate import each other in a circle.

An import is a `use`, or a path in the code, and leads to the module that defines the
item. `mod x;`, re-exports and `#[cfg(test)]` code are not imports. Two graphs must have
no circle: that of files, and that of sibling modules taken with their descendants.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rust_modules import Module, read_crate

LINES_SHOWN = 4


class Import(NamedTuple):
    user: Module
    owner: Module
    line: int
    path: str

    def __str__(self) -> str:
        return f"{os.path.relpath(self.user.file)}:{self.line}: {self.path}"


# The imports behind each edge, by the names of the user and of the owner.
Graph = dict[tuple[str, str], list[Import]]


def imports(crate: Module) -> Iterator[Import]:
    for module in crate.descendants():
        for path, line in module.mentions:
            owner = module.owner(path)
            if owner and owner.file != module.file:
                yield Import(module, owner, line, "::".join(path))


def graphs(crate: Module) -> Iterator[Graph]:
    files: Graph = {}
    siblings: Graph = {}
    for found in imports(crate):
        user, owner = found.user, found.owner
        edge = (os.path.relpath(user.file), os.path.relpath(owner.file))
        files.setdefault(edge, []).append(found)
        for ours, theirs in zip(user.lineage(), owner.lineage()):
            if ours is not theirs:
                siblings.setdefault((ours.name, theirs.name), []).append(found)
                break
    return iter([files, siblings])


def circles(graph: Graph) -> Iterator[str]:
    """Describes circles until none is left, setting aside an edge of each."""
    while True:
        sorter = TopologicalSorter[str]()
        for user, owner in graph:
            sorter.add(owner, user)
        try:
            sorter.prepare()
            return
        except CycleError as error:
            circle: list[str] = error.args[1]
        lines = ["import circle: " + " -> ".join(circle)]
        for edge in pairwise(circle):
            lines.append("  {} imports {}".format(*edge))
            lines += [f"    {found}" for found in graph[edge][:LINES_SHOWN]]
        yield "\n".join(lines)
        del graph[min(pairwise(circle), key=lambda edge: len(graph[edge]))]


def workspace_roots() -> list[Path]:
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command))["packages"]
    targets = (target for package in packages for target in package["targets"])
    return [Path(target["src_path"]) for target in targets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "roots",
        nargs="*",
        type=Path,
        help="a crate's lib.rs or main.rs (default: those of the whole workspace)",
    )
    roots = parser.parse_args().roots or workspace_roots()
    try:
        crates = [read_crate(root) for root in roots]
    except OSError as error:
        sys.exit(f"cannot read a module: {error}")
    found = [text for c in crates for graph in graphs(c) for text in circles(graph)]
    if found:
        sys.exit("\n\n".join(found))
    print(f"no import circle in {len(crates)} crates")


if __name__ == "__main__":
    main()
