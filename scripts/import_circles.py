"""Fails if a module of a workspace crate imports one that imports it back.

Usage: import_circles.py [WORKSPACE]

- An import is a `use` or a path in code. It leads to the module that defines the item, through any re-exports.
- A `mod` line is no import. Nor is a `pub use` of an item that the module does not use itself.
- Among its siblings, a folder is one module. Inside the folder, its own mod.rs (or lib.rs, or main.rs) is one more.
- Code under `#[cfg(test)]` is left out. Integration tests are crates, and are checked like any other.

The check reads tokens and knows no types, so it does not see a call of a method that another file defines.
"""

from __future__ import annotations

import re
import sys
import tomllib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

TOKEN = re.compile(
    r"""
      //[^\n]* | /\*
    | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
    | [bc]?"(?:\\.|[^"\\])*"
    | b?'(?:\\.[^']*|[^'\\])'
    | '?(?:r\#)?\w+ | :: | \.\. | \S
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_EDGE = re.compile(r"/\*|\*/")
NAME = re.compile(r"(r#)?[^\W\d]\w*")
QUOTED_PATH = re.compile(r'"\w+(::\w+)+"')
CLOSERS = {"(": ")", "[": "]", "{": "}"}
DEFINING_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
CRATE_ROOTS = ["src/lib.rs", "src/main.rs", "build.rs"] + [
    f"{folder}/{file}" for folder in ["src/bin", "tests", "benches", "examples"] for file in ["*.rs", "*/main.rs"]
]


@dataclass(frozen=True)
class Token:
    text: str
    line: int


@dataclass(frozen=True)
class Reference:
    """A path as a module writes it."""

    segments: tuple[str, ...]
    line: int


@dataclass(eq=False)
class Module:
    name: str
    file: Path
    # Where the files of its children are.
    folder: Path
    parent: Module | None
    children: dict[str, Module] = field(default_factory=dict)
    defined: set[str] = field(default_factory=set)
    # The path behind each name that a `use` brings in, and the paths before each `::*`.
    aliases: dict[str, tuple[str, ...]] = field(default_factory=dict)
    globs: list[tuple[str, ...]] = field(default_factory=list)
    references: list[Reference] = field(default_factory=list)

    def lineage(self) -> list[Module]:
        """The modules from the crate's root down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def walk(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.walk()


@dataclass(frozen=True)
class Item:
    """Anything that is not a module."""

    defined_in: Module


def tokenize(source: str) -> deque[Token]:
    """The tokens without the comments. A string is one token."""
    tokens: deque[Token] = deque()
    position = 0
    line = 1
    while match := TOKEN.search(source, position):
        end = match.end()
        if match[0] == "/*":
            end = end_of_comment(source, match.start())
        elif not match[0].startswith("//"):
            tokens.append(Token(match[0], line + source.count("\n", position, match.start())))
        line += source.count("\n", position, end)
        position = end
    return tokens


def end_of_comment(source: str, start: int) -> int:
    depth = 0
    for edge in COMMENT_EDGE.finditer(source, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return edge.end()
    return len(source)


def peek(tokens: deque[Token], ahead: int = 0) -> str:
    return tokens[ahead].text if ahead < len(tokens) else ""


def take_group(tokens: deque[Token]) -> deque[Token]:
    """Removes the brackets at the front, and returns what is between them."""
    opener = tokens.popleft().text
    inside: deque[Token] = deque()
    depth = 1
    while tokens:
        token = tokens.popleft()
        if token.text == opener:
            depth += 1
        elif token.text == CLOSERS[opener]:
            depth -= 1
        if depth == 0:
            break
        inside.append(token)
    return inside


def skip_item(tokens: deque[Token]) -> None:
    """Removes one item, statement or field from the front."""
    # In a function's or an impl's header, a comma separates generic parameters and ends nothing.
    has_header = False
    while tokens:
        text = peek(tokens)
        if text in CLOSERS:
            take_group(tokens)
        else:
            tokens.popleft()
        has_header = has_header or text in DEFINING_KEYWORDS or text == "impl"
        if text in ("{", ";") or (text == "," and not has_header):
            return


def read_file(name: str, file: Path, folder: Path, parent: Module | None) -> Module:
    module = Module(name, file, folder, parent)
    read_code(module, tokenize(file.read_text(encoding="utf-8")), is_top_level=True)
    return module


def read_code(module: Module, tokens: deque[Token], is_top_level: bool) -> None:
    """Adds to `module` what the tokens declare and refer to."""
    previous = ""
    path_attribute = None
    while tokens:
        text = peek(tokens)
        if text == "#" and peek(tokens, 1) == "[":
            tokens.popleft()
            attribute = take_group(tokens)
            if "".join(token.text for token in attribute) == "cfg(test)":
                skip_item(tokens)
            elif peek(attribute) == "path":
                path_attribute = peek(attribute, 2).strip('"')
            else:
                read_attribute(module, attribute)
        elif text == "pub":
            tokens.popleft()
            if peek(tokens) == "(" and peek(tokens, 1) in ("crate", "super", "self", "in") and peek(tokens, 2) != "::":
                take_group(tokens)
        elif text == "use" and peek(tokens, 1) != "<":
            tokens.popleft()
            read_use_tree(module, tokens, (), is_reexport=previous == "pub")
        elif text == "mod":
            tokens.popleft()
            read_child(module, tokens, path_attribute)
            path_attribute = None
        elif text in CLOSERS:
            read_code(module, take_group(tokens), is_top_level=False)
        elif previous in DEFINING_KEYWORDS and text not in DEFINING_KEYWORDS and NAME.fullmatch(text):
            tokens.popleft()
            if is_top_level:
                module.defined.add(text)
        elif previous not in (".", "::") and NAME.fullmatch(text):
            module.references.append(take_path(tokens))
        else:
            tokens.popleft()
        previous = text


def take_path(tokens: deque[Token]) -> Reference:
    first = tokens.popleft()
    segments = [first.text]
    while peek(tokens) == "::" and NAME.fullmatch(peek(tokens, 1)):
        tokens.popleft()
        segments.append(tokens.popleft().text)
    return Reference(tuple(segments), first.line)


def read_attribute(module: Module, attribute: deque[Token]) -> None:
    # Serde and schemars name functions in strings.
    if peek(attribute) in ("serde", "schemars"):
        for token in attribute:
            if QUOTED_PATH.fullmatch(token.text):
                module.references.append(Reference(tuple(token.text.strip('"').split("::")), token.line))
    read_code(module, attribute, is_top_level=False)


def read_use_tree(module: Module, tokens: deque[Token], prefix: tuple[str, ...], is_reexport: bool) -> None:
    if peek(tokens) == "{":
        branches = take_group(tokens)
        while branches:
            read_use_tree(module, branches, prefix, is_reexport)
            if peek(branches) == ",":
                branches.popleft()
        return
    token = tokens.popleft()
    if token.text == "*":
        module.globs.append(prefix)
        return
    if token.text == "::":
        # A leading `::` names another crate. No module has the empty name.
        read_use_tree(module, tokens, ("",), is_reexport)
        return
    segments = prefix if prefix and token.text == "self" else (*prefix, token.text)
    if peek(tokens) == "::":
        tokens.popleft()
        read_use_tree(module, tokens, segments, is_reexport)
        return
    name = segments[-1]
    if peek(tokens) == "as":
        tokens.popleft()
        name = tokens.popleft().text
    if name != "_":
        module.aliases[name] = segments
    if not is_reexport:
        module.references.append(Reference(segments, token.line))


def read_child(module: Module, tokens: deque[Token], path_attribute: str | None) -> None:
    name = tokens.popleft().text
    folder = module.folder / name.removeprefix("r#")
    if peek(tokens) == "{":
        child = Module(name, module.file, folder, module)
        read_code(child, take_group(tokens), is_top_level=True)
    elif path_attribute:
        file = (module.file.parent / path_attribute).resolve()
        child = read_file(name, file, file.parent, module)
    else:
        file = folder.with_suffix(".rs")
        child = read_file(name, file if file.exists() else folder / "mod.rs", folder, module)
    module.children[name] = child


@dataclass(frozen=True)
class Lookup:
    module: Module
    name: str
    # A module and a function may share a name. Before a `::` it means the module.
    is_prefix: bool


def resolve(
    module: Module, segments: tuple[str, ...], is_prefix: bool = False, pending: tuple[Lookup, ...] = ()
) -> Module | Item | None:
    """What a path means in `module`. `None` for what another crate defines, and for a local name."""
    scope = module
    for index, name in enumerate(segments):
        found = look_up(Lookup(scope, name, is_prefix or index + 1 < len(segments)), pending)
        if found is None and index > 0 and name not in scope.aliases and not scope.globs and not pending:
            # Only a macro can have defined it.
            return Item(scope)
        if not isinstance(found, Module):
            return found
        scope = found
    return scope


def look_up(lookup: Lookup, pending: tuple[Lookup, ...]) -> Module | Item | None:
    """What one name means. `pending` holds the lookups that wait for this one, since globs may lead back to them."""
    if lookup in pending:
        return None
    pending = (*pending, lookup)
    module = lookup.module
    name = lookup.name
    if name == "crate":
        return module.lineage()[0]
    if name == "super":
        return module.parent
    if name == "self":
        return module
    if lookup.is_prefix and name in module.children:
        return module.children[name]
    if name in module.defined and not (lookup.is_prefix and name in module.aliases):
        return Item(module)
    if name in module.aliases:
        return resolve(module, module.aliases[name], lookup.is_prefix, pending)
    if name in module.children:
        return module.children[name]
    for glob in module.globs:
        source = resolve(module, glob, True, pending)
        if isinstance(source, Module) and (found := look_up(Lookup(source, name, lookup.is_prefix), pending)):
            return found
    return None


@dataclass(frozen=True)
class Import:
    """One place at which a module uses another's item."""

    file: Path
    reference: Reference


# For each module, an example of its imports from each other one.
Graph = dict[Module, dict[Module, Import]]


def import_graphs(root: Module) -> list[Graph]:
    """A graph for each module that has children. Its nodes are that module's own file, and each child as a whole."""
    graphs: dict[Module, Graph] = defaultdict(lambda: defaultdict(dict))
    for module in root.walk():
        for reference in module.references:
            item = resolve(module, reference.segments)
            if not isinstance(item, Item) or item.defined_in is module:
                continue
            importers = module.lineage()
            definers = item.defined_in.lineage()
            shared = sum(one is other for one, other in zip(importers, definers, strict=False))
            importer = importers[: shared + 1][-1]
            definer = definers[: shared + 1][-1]
            graphs[importers[shared - 1]][importer].setdefault(definer, Import(module.file, reference))
    return list(graphs.values())


def shortest_path(graph: Graph, start: Module, goal: Module) -> list[Module] | None:
    paths = deque([[start]])
    seen = {start}
    while paths:
        path = paths.popleft()
        if path[-1] is goal:
            return path
        for module in graph.get(path[-1], {}):
            if module not in seen:
                seen.add(module)
                paths.append([*path, module])
    return None


def circles(graph: Graph) -> Iterator[list[Module]]:
    """Enough circles to show each module that is in one, shortest first. Each ends with the module that begins it."""
    found = []
    for importer, imports in graph.items():
        for definer in imports:
            if way_back := shortest_path(graph, definer, importer):
                found.append([importer, *way_back])
    shown: set[Module] = set()
    for circle in sorted(found, key=len):
        if not shown.issuperset(circle):
            shown.update(circle)
            yield circle


def describe(circle: list[Module], graph: Graph, workspace: Path) -> str:
    names = ["::".join(ancestor.name for ancestor in module.lineage()[1:]) or "crate" for module in circle]
    lines = [f"{circle[0].lineage()[0].file.relative_to(workspace)}: {' -> '.join(names)}"]
    for importer, definer in pairwise(circle):
        example = graph[importer][definer]
        path = "::".join(example.reference.segments)
        lines.append(f"    {example.file.relative_to(workspace)}:{example.reference.line} uses {path}")
    return "\n".join(lines)


def crate_roots(workspace: Path) -> Iterator[Path]:
    for pattern in tomllib.loads((workspace / "Cargo.toml").read_text())["workspace"]["members"]:
        for member in sorted(workspace.glob(pattern)):
            manifest = tomllib.loads((member / "Cargo.toml").read_text())
            targets = [manifest.get("lib", {})]
            for kind in ("bin", "test", "bench", "example"):
                targets += manifest.get(kind, [])
            named = {member / target["path"] for target in targets if "path" in target}
            found = {file for root in CRATE_ROOTS for file in member.glob(root)}
            yield from sorted(named | found)


def check(workspace: Path) -> list[str]:
    """Descriptions of the workspace's circles."""
    workspace = workspace.resolve()
    found = []
    for file in crate_roots(workspace):
        for graph in import_graphs(read_file("crate", file, file.parent, None)):
            found += [describe(circle, graph, workspace) for circle in circles(graph)]
    return found


def main() -> None:
    found = check(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent)
    if found:
        print("\n".join(found))
        sys.exit(f"Import circles: {len(found)}. Move what both sides need to a file that imports neither.")


if __name__ == "__main__":
    main()
