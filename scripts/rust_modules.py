"""A Rust crate's modules: what each defines and mentions, and where a path leads.

It reads tokens and expands no macro, so it needs no build.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/                              # comments
    | [bc]?r(\#*)".*?"\1 | "(?:\\.|[^"\\])*"              # strings
    | '(?:\\.[^']*|[^'\\])' | '\w+                        # characters and lifetimes
    | \w+ | :: | \.\. | \S""",
    re.DOTALL | re.VERBOSE,
)
DEFINES = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}
# CubeCL's macros define a companion of a type under its name and one of these.
COMPANION = re.compile(r"(?<=.)(Expand|Launch|CompilationArg)$")

RustPath = tuple[str, ...]


class Token(NamedTuple):
    """A token, or an opening bracket with all that it encloses."""

    text: str
    line: int
    inside: list[Token]


class Place(NamedTuple):
    """A module itself, or an item that it defines."""

    module: Module
    is_item: bool


@dataclass(eq=False)
class Module:
    name: str
    file: Path
    parent: Module | None = None
    children: dict[str, Module] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    aliases: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    # Every path outside a re-export, with its line.
    mentions: list[tuple[RustPath, int]] = field(default_factory=list)

    def lineage(self) -> list[Module]:
        return [*self.parent.lineage(), self] if self.parent else [self]

    def descendants(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.descendants()

    def owner(self, path: RustPath) -> Module | None:
        """The module of this crate that defines the item that `path` names here."""
        place = self.resolve(path, False, set())
        return place.module if place and place.is_item else None

    def resolve(
        self, path: RustPath, as_module: bool, seen: set[tuple[Module, str, bool]]
    ) -> Place | None:
        place: Place | None = Place(self, False)
        for index, name in enumerate(path):
            if place is None or place.is_item:
                break
            module = place.module
            place = module.find(name, as_module or index + 1 < len(path), seen)
            # A macro made it, unless it comes from another crate.
            if place is None and index > 0 and name not in module.aliases:
                place = Place(module, True)
        return place

    def find(
        self, name: str, as_module: bool, seen: set[tuple[Module, str, bool]]
    ) -> Place | None:
        keywords = {"crate": self.lineage()[0], "self": self, "super": self.parent}
        if module := keywords.get(name) or (as_module and self.children.get(name)):
            return Place(module, False)
        if (self, name, as_module) in seen:
            return None
        seen = seen | {(self, name, as_module)}
        if name in self.aliases:
            place = self.resolve(self.aliases[name], as_module, seen)
            # A function may have the name of an imported module.
            if name not in self.items or (as_module and place and not place.is_item):
                return place
        if name in self.items or COMPANION.sub("", name) in self.items:
            return Place(self, True)
        if name in self.children:
            return Place(self.children[name], False)
        for glob in self.globs:
            source = self.resolve(glob, True, seen) if glob[0] != name else None
            if source and not source.is_item:
                if place := source.module.find(name, as_module, seen):
                    return place
        return None


def tokenize(source: str) -> list[Token]:
    stack: list[list[Token]] = [[]]
    line, position = 1, 0
    for match in TOKEN.finditer(source):
        line += source.count("\n", position, match.start())
        position, token = match.start(), Token(match[0], line, [])
        if token.text in (")", "]", "}"):
            stack.pop()
        elif not token.text.startswith(("//", "/*")):
            stack[-1].append(token)
            if token.text in ("(", "[", "{"):
                stack.append(token.inside)
    return stack[0]


def flat(tokens: list[Token]) -> str:
    return "".join(token.text + flat(token.inside) for token in tokens)


def use_tree(
    tokens: list[Token], prefix: RustPath = ()
) -> Iterator[tuple[RustPath, str, int]]:
    """Each leaf's path, the name that it binds or `*`, and its line."""
    branch: list[Token] = []
    for token in [*tokens, Token(",", 0, [])]:
        if token.text != ",":
            branch += [] if token.text == "::" else [token]
            continue
        words = [word.text for word in branch]
        path = prefix + tuple(words[: words.index("as")] if "as" in words else words)
        if words and words[-1] == "{":
            yield from use_tree(branch[-1].inside, path[:-1])
        elif words:
            path = path[:-1] if path[-1] in ("self", "*") else path
            yield path, path[-1] if words[-1] == "self" else words[-1], branch[-1].line
        branch = []


def scan(module: Module, tokens: list[Token], folder: Path, is_top: bool) -> None:
    """Records `tokens` in `module`, whose children's files are in `folder`."""
    words = [token.text for token in tokens] + ["", ""]
    index, path_attribute = 0, None

    def next_of(*ends: str) -> int:
        rest = range(index, len(tokens))
        return next((at for at in rest if words[at] in ends), len(tokens))

    while index < len(tokens):
        word, before = words[index], words[max(index - 2, 0) : index]
        if word == "#" and words[index + 1] in ("[", "!"):
            is_inner, index = words[index + 1] == "!", next_of("[")
            attribute = flat(tokens[index].inside)
            if re.match(r"cfg\((all\()?test\b", attribute):
                if is_inner:
                    return
                # Commas end a field or an arm, and not an item with generics.
                index = next_of(";", "{") if is_top else next_of(";", "{", ",")
            elif named := re.fullmatch(r'path="(.*)"', attribute):
                path_attribute = module.file.parent / named[1]
            else:
                scan(module, tokens[index].inside, folder, False)
        elif word == "mod" and words[index + 1] != "$":
            name, body = words[index + 1], tokens[index + 2]
            child = Module(f"{module.name}::{name}", module.file, module)
            module.children[name] = child
            if body.text == "{":
                scan(child, body.inside, folder / name, True)
            elif path_attribute:
                read(child, path_attribute, path_attribute.parent)
            else:
                files = [folder / name / "mod.rs", folder / f"{name}.rs"]
                read(child, files[0] if files[0].exists() else files[1], folder / name)
            index, path_attribute = index + 2, None
        elif word == "use" and words[index + 1] != "<":
            start, index = index + 1, next_of(";")
            for path, name, line in use_tree(tokens[start:index]):
                if "$" in path:
                    # Only a macro's caller knows what it names.
                    continue
                if name == "*":
                    module.globs.append(path)
                else:
                    module.aliases.setdefault(name, path)
                if before[-1:] != ["pub"] and before != ["pub", "("]:
                    module.mentions.append((path, line))
        elif word.isidentifier() and before[-1:] not in (["."], ["::"], ["let"]):
            start = index
            while words[index + 1] == "::" and words[index + 2].isidentifier():
                index += 2
            if before and before[-1] in DEFINES and word not in DEFINES:
                module.items.update([word] if is_top else [])
            elif index > start or words[index + 1] != ":":
                path = tuple(words[start : index + 1 : 2])
                module.mentions.append((path, tokens[start].line))
        else:
            if is_top and before[-1:] == ["!"]:
                # The types that a macro is given, and no import brings, are its own.
                names = (token.text for token in tokens[index].inside)
                types = {name for name in names if name[0].isupper()}
                module.items |= types - set(module.aliases)
            scan(module, tokens[index].inside, folder, False)
        index += 1


def read(module: Module, file: Path, folder: Path) -> None:
    module.file = file
    scan(module, tokenize(file.read_text(encoding="utf-8")), folder, True)


def read_crate(root: Path) -> Module:
    crate = Module("crate", root)
    read(crate, root, root.parent)
    return crate
