"""Shortens the firmware's own identifiers, each of which a board would otherwise store on flash and in RAM.

Each name maps to the same short name everywhere, so only names that other code also uses must be kept.
"""

import array
import ast
import builtins
import gc
import hashlib
import io
import json
import keyword
import struct
import tokenize
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, product
from string import ascii_letters

# The runtime's objects whose members the portable firmware may use.
_RUNTIME_OBJECTS = (
    builtins,
    gc,
    json,
    struct,
    array.array,
    hashlib.sha256(),
    bytearray,
    str,
    list,
    dict,
    set,
    int,
)
_F_STRING_PUNCTUATION = str.maketrans(dict.fromkeys("{}[]().,:!", " "))


def shorten_names(texts: Mapping[str, bytes], kept_names: Iterable[str]) -> dict[str, bytes]:
    """Return the module sources in `texts` with short identifiers and unchanged line numbers.

    `kept_names` are shared with other code or with the platform, and stay as they are.
    """
    nodes = [node for text in texts.values() for node in ast.walk(ast.parse(text))]
    runtime_names = chain.from_iterable(map(dir, _RUNTIME_OBJECTS))
    external_names = {"self", *kept_names, *runtime_names, *_iter_literal_names(nodes)}
    stored_names = {name for name in _iter_stored_names(nodes) if not name.startswith("__")} - external_names
    tokens = {module: _find_name_tokens(text) for module, text in texts.items()}
    use_counts = Counter(token.string for token in chain.from_iterable(tokens.values()))
    internal_names = [name for name, _ in use_counts.most_common() if name in stored_names]
    unused_names = (
        name
        for name in chain(ascii_letters, map("".join, product(ascii_letters, repeat=2)))
        if not (name in use_counts or name in external_names or keyword.iskeyword(name))
    )
    groups = zip(_group_names(internal_names, nodes), unused_names, strict=False)
    short_names = {name: short_name for group, short_name in groups for name in group}
    shortened_texts = {}
    for module, text in texts.items():
        lines = text.decode().split("\n")
        for token in reversed(tokens[module]):
            (line_number, start), (_, end) = token.start, token.end
            line = lines[line_number - 1]
            lines[line_number - 1] = line[:start] + short_names.get(token.string, token.string) + line[end:]
        shortened_texts[module] = "\n".join(lines).encode()
    return shortened_texts


def find_public_member_names(text: bytes) -> set[str]:
    """Return the public attribute names and keyword arguments that the source `text` uses."""
    nodes = list(ast.walk(ast.parse(text)))
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg}
    return {name for name in names if not name.startswith("_")}


def find_defined_member_names(text: bytes) -> set[str]:
    """Return the names of the functions that the source `text` defines and of the attributes that it sets."""
    nodes = list(ast.walk(ast.parse(text)))
    names = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return names | {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }


def _find_name_tokens(text: bytes) -> list[tokenize.TokenInfo]:
    return [token for token in tokenize.tokenize(io.BytesIO(text).readline) if token.type == tokenize.NAME]


def _iter_stored_names(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the defined names that a .mpy file stores, which are all but the local variables."""
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.arg(arg=name):
                yield name
            case ast.Attribute(attr=name, ctx=ast.Store()):
                yield name
        if isinstance(node, ast.Module | ast.ClassDef):
            yield from (
                variable.id for variable in _iter_scope_variables(node) if isinstance(variable.ctx, ast.Store)
            )


def _iter_scope_variables(scope: ast.AST) -> Iterator[ast.Name]:
    """Yield the variables that the module or class `scope` uses outside the bodies of its functions."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.Name):
            yield child
        elif not (isinstance(scope, ast.FunctionDef) and child in scope.body):
            yield from _iter_scope_variables(child)


def _group_names(names: list[str], nodes: list[ast.AST]) -> list[tuple[str, ...]]:
    """Divide `names` into groups that can share a short name, as each distinct one costs a board heap.

    A name that is only ever a member cannot collide with one that is only ever a variable.
    """
    members, variables, methods = set[str](), set[str](), set[ast.AST]()
    for node in nodes:
        match node:
            case ast.Attribute(attr=name):
                members.add(name)
            case ast.ClassDef(name=name):
                variables.add(name)
                methods.update(node.body)
                # In the body of a class, its members are variables too.
                members.update(variable.id for variable in _iter_scope_variables(node))
            case ast.FunctionDef(name=name):
                (members if node in methods else variables).add(name)
            case ast.Name(id=name) | ast.arg(arg=name) | ast.ExceptHandler(name=str(name)):
                variables.add(name)
    member_names = [name for name in names if name not in variables]
    variable_names = [name for name in names if name not in members]
    pairs = list(zip(member_names, variable_names, strict=False))
    paired_names = set(chain.from_iterable(pairs))
    return [*pairs, *((name,) for name in names if name not in paired_names)]


def _iter_literal_names(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the names in import paths, in imports from the runtime, and in strings, which getattr may use."""
    # Docstrings and annotations are not compiled.
    ignored_nodes = {node.value for node in nodes if isinstance(node, ast.Expr)}
    ignored_nodes |= {getattr(node, field, None) for node in nodes for field in ("annotation", "returns")}  # type: ignore[misc]
    for node in nodes:
        match node:
            case ast.Constant(value=str(text)) if node not in ignored_nodes:
                yield from text.split()
            case ast.JoinedStr():
                yield from ast.unparse(node).translate(_F_STRING_PUNCTUATION).split()
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=str(module), names=aliases):
                yield from module.split(".")
                if not module.startswith("fuzzymote"):
                    yield from (alias.name for alias in aliases)
