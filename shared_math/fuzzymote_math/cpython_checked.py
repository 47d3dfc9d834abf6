"""Rewrites a kernel so that arithmetic that would overflow on a 32-bit board raises OverflowError."""

import ast
import inspect
import textwrap
from collections.abc import Callable
from typing import Any


def _check_word(value: int) -> int:
    if not -(1 << 31) <= value < 1 << 31:
        raise OverflowError(f"{value} does not fit 32 signed bits")
    return value


def _check_shift_count(count: int) -> int:
    if not 0 <= count < 32:
        raise OverflowError(f"a shift by {count} is outside 0 to 31")
    return count


def _wrap_in_check(check: Callable[[int], int], value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(check.__name__, ast.Load()), [value], []), value)


class _CheckInserter(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.LShift | ast.RShift):
            node.right = _wrap_in_check(_check_shift_count, node.right)
        return _wrap_in_check(_check_word, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _wrap_in_check(_check_word, node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        old_value = ast.parse(ast.unparse(node.target), mode="eval").body
        new_value = ast.copy_location(ast.BinOp(old_value, node.op, node.value), node)
        return self.generic_visit(ast.copy_location(ast.Assign([node.target], new_value), node))


def add_overflow_checks(function: Callable[..., int]) -> Callable[..., int]:
    """Return a copy of the kernel `function` that checks every intermediate value and shift count.

    Indices are already checked by the pointers, and zero divisors by Python.
    """
    lines, first_line = inspect.getsourcelines(function)
    module = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first_line - 1)
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = []
    module = ast.fix_missing_locations(_CheckInserter().visit(module))
    scope: dict[str, Any] = {
        **function.__globals__,
        "_check_word": _check_word,
        "_check_shift_count": _check_shift_count,
    }
    exec(compile(module, function.__code__.co_filename, "exec"), scope)
    checked_function: Callable[..., int] = scope[function.__name__]
    return lambda *values: checked_function(
        *(_check_word(value) if isinstance(value, int) else value for value in values)
    )
