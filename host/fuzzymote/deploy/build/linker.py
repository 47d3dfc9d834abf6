"""Joins firmware modules into a few units, which makes their .mpy files smaller and quicker to load.

Joined modules share their interned names. Constants are inlined, and abstract or unreferenced functions are
omitted. Edits preserve line numbers within each module, so that a traceback can be mapped to the source.
"""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

_LINKED_PACKAGES = ("fuzzymote_firmware", "fuzzymote_math")
# The compiler recognises these by name, so they need no import.
_INTRINSICS = ("const", "micropython", "ptr8", "ptr16", "ptr32")
# On a board, an integer of this magnitude or more is a heap object.
_SMALL_INT_LIMIT = 1 << 30
_CONSTANT_EXPRESSIONS = (ast.BinOp, ast.UnaryOp, ast.Constant, ast.Tuple)

type _Constant = int | str | bytes | tuple[object, ...]


class SourceSpan(NamedTuple):
    """The position of one source file in a unit."""

    line_offset: int  # the number of lines before it
    file_name: str


type SourceMap = list[SourceSpan]


class LinkedUnits(NamedTuple):
    """The source text and the source map of each unit, by its module name."""

    texts: dict[str, bytes]
    source_maps: dict[str, SourceMap]


class _Symbol(NamedTuple):
    module: str
    name: str  # empty for the module itself


class _Edit(NamedTuple):
    node: ast.stmt | ast.expr
    replacement: str  # for a function or class, its new name or "pass"


def find_source_path(module: str) -> Path:
    """Return the path that the source file of the dotted name `module` has, or would have."""
    package, *parts = module.split(".")
    path = Path(str(files(package))).joinpath(*parts)
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _is_linked_module(module: str) -> bool:
    return module.partition(".")[0] in _LINKED_PACKAGES


def _is_type_checking_block(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def _is_abstract_method(node: ast.AST) -> bool:
    if not isinstance(node, ast.FunctionDef):
        return False
    statements = node.body[1:] if ast.get_docstring(node) else node.body
    return list(map(ast.unparse, statements)) == ["raise NotImplementedError"]


def _iter_compiled_children(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the children of `node`, except annotations, which a board never evaluates."""
    for field_name, value in ast.iter_fields(node):
        if field_name not in ("annotation", "returns"):
            children = value if isinstance(value, list) else [value]
            yield from (child for child in children if isinstance(child, ast.AST))


def _iter_compiled_nodes(node: ast.AST, omitted_nodes: set[ast.AST]) -> Iterator[ast.AST]:
    for child in _iter_compiled_children(node):
        if child not in omitted_nodes:
            yield child
            yield from _iter_compiled_nodes(child, omitted_nodes)


def _iter_imported_symbols(node: ast.AST) -> Iterator[tuple[str, _Symbol]]:
    """Yield each local name that `node` binds if it is an import statement, with its symbol."""
    if isinstance(node, ast.Import):
        yield from ((alias.asname or alias.name, _Symbol(alias.name, "")) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            submodule = f"{node.module}.{alias.name}"
            is_module = _is_linked_module(submodule) and find_source_path(submodule).exists()
            symbol = _Symbol(submodule, "") if is_module else _Symbol(str(node.module), alias.name)
            yield alias.asname or alias.name, symbol


def _find_assigned_names(root: ast.AST) -> set[str]:
    return {
        node.id
        for node in ast.walk(root)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }


def _find_global_declarations(root: ast.AST) -> set[str]:
    return {name for node in ast.walk(root) if isinstance(node, ast.Global) for name in node.names}


def _find_local_names(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    return (_find_assigned_names(function) - _find_global_declarations(function)) | parameters


class _Source:
    """One parsed module."""

    def __init__(self, module: str) -> None:
        self.module = module
        self.text = find_source_path(module).read_bytes()
        self.tree = ast.parse(self.text)
        self.omitted_nodes: set[ast.AST] = set(filter(_is_type_checking_block, ast.walk(self.tree)))
        self.symbols: dict[str, _Symbol] = {}  # by global name
        for node in _iter_compiled_nodes(self.tree, self.omitted_nodes):
            self.symbols.update(_iter_imported_symbols(node))
        assignments: dict[str, ast.Assign] = {}
        # A function that declares a name global may assign it again.
        assignment_counts = Counter(_find_global_declarations(self.tree))
        for node in self.tree.body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                self.symbols[node.name] = _Symbol(module, node.name)
            elif node not in self.omitted_nodes:
                self.symbols.update((name, _Symbol(module, name)) for name in _find_assigned_names(node))
                assignment_counts.update(_find_assigned_names(node))
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                assignments[target.id] = node
        self.single_assignments = {
            name: node for name, node in assignments.items() if assignment_counts[name] == 1
        }
        # The linked modules that it imports at the top level.
        self.dependencies = [
            symbol.module
            for node in self.tree.body
            for _, symbol in _iter_imported_symbols(node)
            if _is_linked_module(symbol.module) and symbol.name not in _INTRINSICS
        ]

    def find_symbol(self, node: ast.AST, local_names: set[str]) -> _Symbol | None:
        """Return the global symbol to which `node` refers in a scope with `local_names`, if there is one."""
        if isinstance(node, ast.Name) and node.id not in local_names and node.id not in _INTRINSICS:
            return self.symbols.get(node.id)
        if isinstance(node, ast.Attribute) and (owner := self.find_symbol(node.value, local_names)):
            is_module = _is_linked_module(owner.module) and not owner.name
            return _Symbol(owner.module, node.attr) if is_module else None
        return None


@dataclass
class _Unit:
    """One output module."""

    name: str
    sources: list[_Source] = field(default_factory=list)
    global_names: dict[_Symbol, str] = field(default_factory=dict)
    imported_symbols: set[_Symbol] = field(default_factory=set)

    def get_global_name(self, symbol: _Symbol) -> str:
        """Return the name of `symbol` in this unit, assigning a unique one on first use."""
        if symbol not in self.global_names:
            name = symbol.name or symbol.module.rpartition(".")[2]
            is_taken = name in self.global_names.values() or hasattr(builtins, name)
            self.global_names[symbol] = f"{name}_{len(self.global_names)}" if is_taken else name
        return self.global_names[symbol]


class Linker:
    """Links the units in `unit_roots`, which maps the name of each to its root modules.

    A unit also takes the modules that its roots import at the top level, unless an earlier unit has them. A
    function-level import of a module that is in no unit raises ImportError when it runs. A unit that is named
    after its one root is imported by name from outside, and keeps all its functions.
    """

    def __init__(self, unit_roots: Mapping[str, Sequence[str]]) -> None:
        self._sources: dict[str, _Source] = {}
        self._units = [_Unit(name) for name in unit_roots]
        self._units_by_module = {
            unit.name: unit for unit in self._units if unit.name in unit_roots[unit.name]
        }
        for unit in self._units:
            for module in unit_roots[unit.name]:
                self._add_module(module, unit)
        for source in filter(self._is_joined, self._sources.values()):
            source.omitted_nodes.update(filter(_is_abstract_method, ast.walk(source.tree)))
        self._omit_unreferenced_functions()
        for source in self._sources.values():
            for symbol in source.symbols.values():
                if symbol.module == source.module and self._evaluate_constant(symbol) is None:
                    self._units_by_module[source.module].get_global_name(symbol)

    def link_units(self) -> LinkedUnits:
        """Return the text and the source map of each unit that contains a module."""
        linked = LinkedUnits({}, {})
        for unit in self._units:
            for source in unit.sources:
                text = linked.texts.get(unit.name, b"")
                span = SourceSpan(text.count(b"\n"), find_source_path(source.module).name)
                linked.source_maps.setdefault(unit.name, []).append(span)
                linked.texts[unit.name] = text + self._rewrite_source(source, unit)
        return linked

    def _add_module(self, module: str, unit: _Unit) -> None:
        if module not in self._sources:
            source = _Source(module)
            for dependency in source.dependencies:
                self._add_module(dependency, unit)
            self._sources[module] = source
            self._units_by_module.setdefault(module, unit).sources.append(source)

    def _is_joined(self, source: _Source) -> bool:
        return self._units_by_module[source.module].name != source.module

    def _omit_unreferenced_functions(self) -> None:
        while True:
            reference_counts: Counter[str] = Counter()
            functions = []
            for source in self._sources.values():
                is_joined = self._is_joined(source)
                for node in _iter_compiled_nodes(source.tree, source.omitted_nodes):
                    match node:
                        case ast.Name(id=name):
                            reference_counts[
                                source.symbols[name].name if name in source.symbols else name
                            ] += 1
                        case ast.Attribute(attr=name) | ast.Constant(value=str(name)):
                            reference_counts[name] += 1
                        case ast.FunctionDef(name=name) if is_joined and not name.startswith("__"):
                            functions.append((source, node))
            unreferenced = [(source, node) for source, node in functions if not reference_counts[node.name]]
            if not unreferenced:
                return
            for source, function in unreferenced:
                source.omitted_nodes.add(function)

    def _resolve_symbol(self, symbol: _Symbol) -> _Symbol:
        """Follow re-exports from `symbol` to its definition."""
        source = self._sources.get(symbol.module)
        target = source.symbols.get(symbol.name, symbol) if source else symbol
        return symbol if target == symbol else self._resolve_symbol(target)

    def _evaluate_constant(self, symbol: _Symbol) -> _Constant | None:
        """Return the value of `symbol` if it is an upper-case name whose only assignment can be inlined.

        That is a small int, or a literal string, bytes or tuple, which a module stores only once.
        """
        module, name = self._resolve_symbol(symbol)
        source = self._sources.get(module)
        if not (source and name.isupper() and name in source.single_assignments):
            return None
        expression = source.single_assignments[name].value
        if isinstance(expression, ast.Call) and ast.unparse(expression.func) == "const":
            (expression,) = expression.args
        operands = {}
        for node in ast.walk(expression):
            if isinstance(node, ast.Name) and node.id in source.symbols:
                operands[node.id] = self._evaluate_constant(source.symbols[node.id])
            elif isinstance(node, ast.expr) and not isinstance(node, _CONSTANT_EXPRESSIONS):
                return None
        if None in operands.values():
            return None
        value = eval(ast.unparse(expression), operands)
        if isinstance(value, int):
            return value if abs(value) < _SMALL_INT_LIMIT else None
        is_literal = isinstance(expression, ast.Constant | ast.Tuple)
        return value if is_literal and isinstance(value, str | bytes | tuple) else None

    def _rewrite_source(self, source: _Source, unit: _Unit) -> bytes:
        line_starts = [0, *(match.end() for match in re.finditer(b"\n", source.text))]
        text = source.text
        # From the end of the file, so that each edit leaves the offsets of the remaining ones valid.
        edits = sorted(
            self._iter_edits(source, unit), key=lambda edit: (-edit.node.lineno, -edit.node.col_offset)
        )
        for node, replacement in edits:
            first_line_number = (getattr(node, "decorator_list", None) or [node])[0].lineno
            start = line_starts[first_line_number - 1] + node.col_offset
            end = line_starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and replacement != "pass":
                pattern = rb"(def|class) " + node.name.encode() + rb"\b"
                text = text[:start] + re.sub(pattern, rb"\1 " + replacement.encode(), text[start:], count=1)
            else:
                text = (
                    text[:start] + replacement.encode() + b"\n" * text.count(b"\n", start, end) + text[end:]
                )
        return text

    def _iter_edits(self, source: _Source, unit: _Unit) -> Iterator[_Edit]:
        inlined_assignments = {
            node
            for name, node in source.single_assignments.items()
            if self._evaluate_constant(_Symbol(source.module, name)) is not None
        }

        def visit_node(node: ast.AST, local_names: set[str]) -> Iterator[_Edit]:
            if isinstance(node, ast.stmt) and (node in source.omitted_nodes or node in inlined_assignments):
                yield _Edit(node, "pass")
            elif isinstance(node, ast.Import | ast.ImportFrom):
                yield _Edit(node, self._rewrite_import(node, source, unit))
            elif isinstance(node, ast.expr) and (symbol := source.find_symbol(node, local_names)):
                value = self._evaluate_constant(symbol)
                yield _Edit(
                    node,
                    unit.get_global_name(self._resolve_symbol(symbol)) if value is None else f"({value!r})",
                )
            else:
                if isinstance(node, ast.FunctionDef | ast.ClassDef) and node in source.tree.body:
                    yield _Edit(node, unit.get_global_name(_Symbol(source.module, node.name)))
                if isinstance(node, ast.FunctionDef | ast.Lambda):
                    local_names = local_names | _find_local_names(node)
                for child in _iter_compiled_children(node):
                    yield from visit_node(child, local_names)

        return visit_node(source.tree, set())

    def _rewrite_import(self, node: ast.Import | ast.ImportFrom, source: _Source, unit: _Unit) -> str:
        statements = []
        for local_name, imported in _iter_imported_symbols(node):
            if local_name in _INTRINSICS:
                continue
            if _is_linked_module(imported.module) and imported.module not in self._units_by_module:
                return "raise ImportError"
            symbols = [imported]
            if _is_linked_module(imported.module) and not imported.name:
                # The module will not exist, so import each of its attributes that the source uses.
                symbols = sorted(
                    {
                        _Symbol(imported.module, attribute.attr)
                        for attribute in ast.walk(source.tree)
                        if isinstance(attribute, ast.Attribute) and ast.unparse(attribute.value) == local_name
                    }
                )
            for symbol in map(self._resolve_symbol, symbols):
                defining_unit = self._units_by_module.get(symbol.module)
                is_available = defining_unit is unit or symbol in unit.imported_symbols
                if is_available or self._evaluate_constant(symbol) is not None:
                    continue
                if node in source.tree.body:
                    unit.imported_symbols.add(symbol)
                alias = unit.get_global_name(symbol)
                if defining_unit:
                    statement = f"from {defining_unit.name} import {defining_unit.get_global_name(symbol)}"
                elif symbol.name:
                    statement = f"from {symbol.module} import {symbol.name}"
                else:
                    statement = f"import {symbol.module}"
                statements.append(f"{statement} as {alias}")
        return "; ".join(statements) or "pass"
