"""Generates mutants of a module, each with one small change, and installs one in this process."""

import ast
import copy
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType

OPERATORS: dict[type[ast.AST], tuple[type[ast.AST], ...]] = {
    ast.Lt: (ast.LtE, ast.GtE),
    ast.LtE: (ast.Lt, ast.Gt),
    ast.Gt: (ast.GtE, ast.LtE),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
    ast.In: (ast.NotIn,),
    ast.NotIn: (ast.In,),
    ast.Add: (ast.Sub,),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Div,),
    ast.Div: (ast.Mult,),
    ast.FloorDiv: (ast.Mult,),
    ast.Pow: (ast.Mult,),
    ast.BitAnd: (ast.BitOr,),
    ast.BitOr: (ast.BitAnd,),
    ast.And: (ast.Or,),
    ast.Or: (ast.And,),
}
NAMES = {"min": "max", "max": "min", "ceil": "floor", "floor": "ceil"}
REMOVABLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.If, ast.For, ast.Break, ast.Continue)


@dataclass(frozen=True)
class Mutant:
    """One small change to a function or a constant."""

    module: ModuleType
    owner: str  # module.function, module.Class.method or module.CONSTANT
    change: str
    original: ast.FunctionDef | ast.Assign
    node: ast.AST
    replacement: ast.AST
    lines: range | None  # of its statement; None for a constant, which any test may use

    def install(self) -> None:
        """Apply the change to the loaded module. It cannot be undone, so call this in a forked child."""
        mutated = ast.fix_missing_locations(_replaced(self.original, self.node, self.replacement))
        names = vars(self.module)
        if isinstance(mutated, ast.FunctionDef):
            function = operator.attrgetter(self.owner.partition(".")[2])(self.module)
            mutated.decorator_list, scratch = [], dict(names)
            exec(_compile([mutated]), scratch)
            function.__code__ = scratch[mutated.name].__code__
        else:  # later constants may be derived from this one
            later = [each for each in _parse(self.module).body if each.lineno > mutated.lineno]
            exec(_compile([mutated, *(each for each in later if isinstance(each, ast.Assign))]), names)


def mutants_of(module: ModuleType) -> Iterator[Mutant]:
    stem = module.__name__.rpartition(".")[2]
    for name, top in _definitions(module):
        statements = top.body if isinstance(top, ast.FunctionDef) else [top]
        repeats: Counter[str] = Counter()
        for statement in statements:
            for node, replacement, context, lines in _walk(statement, statement, range(0)):
                if node is top:
                    continue
                change = f"{_words(context)} -> {_words(_replaced(context, node, replacement))}"
                repeats[change] += 1
                if repeats[change] > 1:
                    change += f" (#{repeats[change]})"
                where = lines if isinstance(top, ast.FunctionDef) else None
                yield Mutant(module, f"{stem}.{name}", change, top, node, replacement, where)


def _definitions(module: ModuleType) -> Iterator[tuple[str, ast.FunctionDef | ast.Assign]]:
    """Yield each function, method and constant, with its name."""
    for top in _parse(module).body:
        if isinstance(top, ast.FunctionDef):
            yield top.name, top
        elif isinstance(top, ast.Assign):
            yield ast.unparse(top.targets[0]), top
        elif isinstance(top, ast.ClassDef):
            methods = (each for each in top.body if isinstance(each, ast.FunctionDef))
            yield from ((f"{top.name}.{each.name}", each) for each in methods)


def _walk(node: ast.AST, parent: ast.AST, lines: range) -> Iterator[tuple[ast.AST, ast.AST, ast.AST, range]]:
    """Yield each node with each replacement, the expression that shows the change best, and its lines."""
    if isinstance(node, ast.stmt):
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
    for replacement in _replacements(node):
        yield node, replacement, parent if isinstance(node, ast.Constant | ast.Name) else node, lines
    for child in ast.iter_child_nodes(node):
        yield from _walk(child, node, lines)


def _replacements(node: ast.AST) -> Iterator[ast.AST]:
    def changed(**fields: object) -> ast.AST:
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_fence = isinstance(node, ast.Expr) and ast.unparse(node) == "fence()"  # no test on one thread can tell
    if (isinstance(node, REMOVABLE) and not (is_docstring or is_fence)) or (
        isinstance(node, ast.Return) and not node.value
    ):
        yield ast.Pass()
    match node:
        case ast.Compare(ops=ops):
            for place, op in enumerate(ops):
                for kind in OPERATORS.get(type(op), ()):
                    yield changed(ops=[*ops[:place], kind(), *ops[place + 1 :]])
        case ast.BinOp(op=op) | ast.AugAssign(op=op):
            yield from (changed(op=kind()) for kind in OPERATORS.get(type(op), ()))
        case ast.BoolOp(op=op, values=values):
            yield from (changed(op=kind()) for kind in OPERATORS[type(op)])
            for place in range(len(values)):
                rest = values[:place] + values[place + 1 :]
                yield changed(values=rest) if len(rest) > 1 else rest[0]
        case ast.UnaryOp(operand=operand) | ast.Call(func=ast.Name(id="abs"), args=[operand]):
            yield operand
        case ast.IfExp(body=body, orelse=orelse):
            yield from (body, orelse)
        case ast.Name(id=name) if name in ("min", "max"):
            yield changed(id=NAMES[name])
        case ast.Attribute(attr=name) if name in NAMES:
            yield changed(attr=NAMES[name])
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield ast.Constant(2 * value if value else value + 1)


def _replaced(tree: ast.AST, node: ast.AST, replacement: ast.AST) -> ast.AST:
    return copy.deepcopy(tree, {id(node): replacement})


def _words(node: ast.AST) -> str:
    return ast.unparse(node).partition("\n")[0]


def _parse(module: ModuleType) -> ast.Module:
    return ast.parse(Path(str(module.__file__)).read_text("utf-8"))


def _compile(statements: list[ast.stmt]) -> CodeType:
    return compile(ast.Module(statements, []), "<mutant>", "exec")
