"""Finding a function's syntax tree, and questions about such trees."""

import ast
import functools
import linecache
import types
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, Signature
from typing import Any, TypeAlias, TypeGuard

from poseidon_lab.errors import LabError

FunctionTree: TypeAlias = ast.FunctionDef | ast.Lambda

# A kernel and its helpers come from a few files, and each file is asked for once per function in it.
_PARSED_FILES_KEPT = 16


def find_source(function: Callable[..., Any]) -> tuple[FunctionTree, dict[int, str]]:
    """Return the function's syntax tree and its lines by number.

    The whole file is searched, since `inspect.getsource` cannot tell apart two lambdas on one line.
    """
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    matches = [node for node in _functions_in("".join(lines)) if _may_compile_to(node, code)]
    if not matches:
        raise LabError(
            f"Python keeps no source for {function.__name__}. Define it with def in a file or a notebook "
            "cell, or pass its source text to lab.kernel."
        )
    # A lambda that returns a lambda matches the inner one's code too, so the parameters decide.
    tree = next((match for match in matches if _has_same_parameters(match, code)), matches[0])
    last_line = tree.end_lineno or tree.lineno
    return tree, {number: lines[number - 1] for number in range(tree.lineno, last_line + 1)}


@functools.lru_cache(maxsize=_PARSED_FILES_KEPT)
def _functions_in(source: str) -> list[FunctionTree]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, FunctionTree)]


def _may_compile_to(node: ast.AST, code: types.CodeType) -> TypeGuard[FunctionTree]:
    """Whether the node defines a function with the name of the code object, at its place in the file."""
    if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
        # The code of a decorated function begins at its first decorator.
        start = node.decorator_list[0] if node.decorator_list else node
        return start.lineno == code.co_firstlineno
    if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
        expressions = [part for part in ast.walk(node.body) if isinstance(part, ast.expr)]
        expression_starts = {(part.lineno, part.col_offset) for part in expressions}
        # The bytecodes that enter and leave a function have an empty span in column 0.
        bytecode_starts = {(line, start) for line, _, start, end in code.co_positions() if start or end}
        return not expression_starts.isdisjoint(bytecode_starts)
    return False


def _has_same_parameters(tree: FunctionTree, code: types.CodeType) -> bool:
    return tuple(parameter.arg for parameter in tree.args.args) == code.co_varnames[: code.co_argcount]


def dotted_name(node: ast.AST) -> str | None:
    """Return the text of a name or a chain of attributes, such as "np.linalg.norm", and None for other syntax."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (base := dotted_name(node.value)):
        return f"{base}.{node.attr}"
    return None


def body_nodes(tree: FunctionTree) -> Iterator[ast.AST]:
    """Yield every node of the function's body, which leaves out its decorators, defaults and annotations."""
    if isinstance(tree, ast.Lambda):
        yield from ast.walk(tree.body)
    else:
        for statement in tree.body:
            yield from ast.walk(statement)


def assigned_names(nodes: Sequence[ast.AST]) -> list[str]:
    """Return the variables that are assigned anywhere in the nodes, each once and in a fixed order."""
    names = []
    for node in nodes:
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                names.append(part.id)
    return list(dict.fromkeys(names))


def mentioned_names(node: ast.AST) -> set[str]:
    """Return the variables that are read or assigned anywhere in the node."""
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def subscript_assigned_names(tree: FunctionTree) -> set[str]:
    """Return each variable `u` for which the function has an assignment to `u[i]`, `u[i][j]` and so on."""
    names = set()
    for node in body_nodes(tree):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            container = node.value
            while isinstance(container, ast.Subscript):
                container = container.value
            if isinstance(container, ast.Name):
                names.add(container.id)
    return names


def signature_of(tree: FunctionTree) -> Signature:
    """Return the function's signature, leaving out `**kwargs`. Each default is its unevaluated syntax tree."""
    args = tree.args
    positional = [*args.posonlyargs, *args.args]
    required_count = len(positional) - len(args.defaults)
    defaults = [Parameter.empty] * required_count + list(args.defaults)
    parameters = [
        Parameter(arg.arg, Parameter.POSITIONAL_OR_KEYWORD, default=default)
        for arg, default in zip(positional, defaults)
    ]
    if args.vararg:
        parameters.append(Parameter(args.vararg.arg, Parameter.VAR_POSITIONAL))
    for arg, given in zip(args.kwonlyargs, args.kw_defaults):
        parameters.append(Parameter(arg.arg, Parameter.KEYWORD_ONLY, default=given or Parameter.empty))
    return Signature(parameters)
