"""Find a learner's answers in a file, and run only the statements that an answer needs.

A notebook is not a program: its cells were run in some unknown order, and many of them train or plot. So the file is
never run from top to bottom. An answer's definition is run, with whatever gives a value to each name that it reads.
"""

import ast
import builtins
import linecache
import math
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from lessons_lib.errors import InputError
from lessons_lib.grading.catalogue import entries
from lessons_lib.grading.exercise import Answer
from lessons_lib.grading.statements import Statement, read_statements
from lessons_lib.grading.trial import describe_error
from lessons_lib.workspace import course_root

Position = tuple[int, float]  # cell, line
_IMPORTS = ast.Import | ast.ImportFrom
_DEFINITIONS = ast.FunctionDef | ast.ClassDef
_ASSIGNMENTS = ast.Assign | ast.AnnAssign


class Submission:
    """One notebook or script."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.statements = read_statements(path)
        self._binders: dict[str, list[Statement]] = {}
        for statement in self.statements:
            for name in statement.binds:
                self._binders.setdefault(name, []).append(statement)

    def versions(self, name: str) -> list[Statement]:
        """The statements that define `name` as a function or class. Importing one is not defining it."""
        return [statement for statement in self._binders.get(name, []) if _defines(statement, name)]

    def definition(self, name: str) -> Statement | None:
        """The version that counts: the last, passing over untouched stubs and syntax errors if there is a choice."""
        versions = self.versions(name)
        if len(versions) < 2:
            return next(iter(versions), None)
        return max(reversed(versions), key=lambda version: (not _untouched(version, name), not version.fault))

    def lessons(self) -> list[str]:
        """The lessons whose exercises the file answers."""
        found = [entry for entry in entries() if self.versions(entry.name)]
        if not found:
            return []
        # An exercise notebook may supply, ready-made, something that another lesson sets as an exercise.
        main = Counter(entry.lesson for entry in found).most_common(1)[0][0]
        supplied = _handed_out(main)
        lessons = [entry.lesson for entry in found if entry.lesson == main or entry.name not in supplied]
        return list(dict.fromkeys(lessons))

    def load(self, name: str) -> tuple[Answer, list[str]]:
        """The answer called `name`, in a namespace of its own, and a note on each thing it reads that failed to run."""
        definition = self.definition(name)
        if definition is None:
            raise InputError(f"{self.path.name} does not define {name}")
        namespace: dict[str, Any] = {"__name__": "__main__", "display": print, "get_ipython": _NoShell}
        started: set[Statement] = set()
        notes: list[str] = []
        checked = self._checked_at(name, definition)

        def run(statement: Statement) -> None:
            if statement in started:
                return
            started.add(statement)
            now, later = statement.reads()
            for needed in dict.fromkeys(now):
                supply(needed, statement, _position(statement))
            if fault := _execute(statement, namespace):
                notes.append(fault)
            for needed in dict.fromkeys(later):
                supply(needed, statement, max(checked, _position(statement)))

        def supply(needed: str, reader: Statement, moment: Position) -> None:
            for source in self._sources(needed, reader, moment):
                run(source)

        supply(name, definition, checked)
        if not callable(namespace.get(name)):
            raise InputError("\n".join(notes) or f"{name} is not a function or a class ({definition.place})")
        return namespace[name], notes

    def _checked_at(self, name: str, definition: Statement) -> Position:
        """Where the learner last saw the answer work: at its `check`, or else at the end of its cell."""
        for later in self._after(definition):
            if isinstance(later.node, ast.Expr) and later.reads()[0] == ["check", name]:
                return _position(later)
        return definition.cell.number, math.inf

    def _sources(self, name: str, reader: Statement, moment: Position) -> list[Statement]:
        """The statements that give `name` the value that `reader` most probably saw at `moment`."""
        binders = self._binders.get(name, [])
        imports = [statement for statement in binders if isinstance(statement.node, _IMPORTS)]
        definition = self.definition(name)
        if definition and not (imports and _untouched(definition, name) and reader is not definition):
            return [definition, *(later for later in self._after(definition) if _adds_attribute(later, name))]
        if imports:
            return imports
        if not binders:
            starred = [statement for statement in self.statements if _imports_everything(statement)]
            return [] if hasattr(builtins, name) else starred
        # A variable. Prefer a plain assignment to, say, the counter of a training loop.
        fresh = [statement for statement in binders if name not in statement.reads()[0]]
        choices = [statement for statement in fresh if isinstance(statement.node, _ASSIGNMENTS)] or fresh or binders
        earlier = [statement for statement in choices if _position(statement) < moment]
        start = earlier[-1] if earlier else choices[0]
        if not earlier:  # The cells are out of order.
            moment = start.cell.number, math.inf
        changes = [later for later in self._after(start) if _position(later) < moment and _changes(later, name)]
        # A loop below both the variable and its reader is an experiment, not part of the set-up.
        cells = {start.cell} - {reader.cell}
        experiments = [
            later for later in self._after(reader) if hasattr(later.node, "body") and later.cell not in cells
        ]
        return [start, *(change for change in changes if change not in experiments)]

    def _after(self, statement: Statement) -> list[Statement]:
        return self.statements[self.statements.index(statement) + 1 :]


class _NoShell:
    """Stands in for IPython, so that a magic inside an answer does nothing."""

    def __getattr__(self, name: str) -> Answer:
        return lambda *arguments: None


def _execute(statement: Statement, namespace: dict[str, Any]) -> str:
    """Run a statement. Return what went wrong, if anything did."""
    if statement.code is None:
        return statement.fault
    cell = statement.cell
    linecache.cache[cell.label] = (
        len(cell.source),
        None,
        [f"{line}\n" for line in cell.source.split("\n")],
        cell.label,
    )
    try:
        exec(statement.code, namespace)
    except (Exception, SystemExit) as error:
        return f"{statement.place} raised " + "\n".join(describe_error(error))
    return ""


def _position(statement: Statement) -> Position:
    return statement.cell.number, statement.line


def _defines(statement: Statement, name: str) -> bool:
    match statement.node:
        case None:
            return "=" not in statement.cell.source.split("\n")[statement.line - 1].partition("(")[0]
        case ast.Assign(value=ast.Lambda()):
            return True
        case ast.Assign(value=ast.Name() | ast.Attribute() | ast.Call(func=ast.Name("partial"))):
            return name in _exercise_names()
        case node:
            return any(isinstance(inner, _DEFINITIONS) and inner.name == name for inner in ast.walk(node))


def _untouched(statement: Statement, name: str) -> bool:
    """Whether a definition is still a stub, or is still exactly the planted bug that was handed out."""
    if statement.node is None:
        return False
    for inner in ast.walk(statement.node):
        match inner:
            case ast.FunctionDef(body=[*before, ast.Raise(exc=ast.expr() as raised)]):
                returns = any(isinstance(node, ast.Return) for line in before for node in ast.walk(line))
                if not returns and ast.unparse(raised).startswith("NotImplementedError"):
                    return True
    lesson = _exercise_names().get(name)
    return lesson is not None and _handed_out(lesson).get(name) == ast.dump(statement.node)


@cache
def _exercise_names() -> dict[str, str]:
    return {entry.name: entry.lesson for entry in entries()}


@cache
def _handed_out(lesson: str) -> dict[str, str]:
    """The syntax tree of each definition in a lesson's exercise notebook."""
    path = course_root() / "exercises" / f"{lesson}.ipynb"
    nodes = [statement.node for statement in read_statements(path)] if path.exists() else []
    return {node.name: ast.dump(node) for node in nodes if isinstance(node, _DEFINITIONS)}


def _imports_everything(statement: Statement) -> bool:
    return isinstance(statement.node, ast.ImportFrom) and statement.node.names[0].name == "*"


def _root(node: ast.AST) -> str | None:
    """The `table` of `table[0].cells`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _adds_attribute(statement: Statement, name: str) -> bool:
    """Whether it has the form `Buffer.sample = sample`."""
    node = statement.node
    return (
        isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Attribute) and _root(node.targets[0]) == name
    )


def _changes(statement: Statement, name: str) -> bool:
    """Whether it builds on a variable, as in `table[0] = 1`, `table.append(1)` or `count += 1`."""
    if statement.node is None or isinstance(statement.node, _DEFINITIONS):
        return False
    for node in ast.walk(statement.node):
        match node:
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()) if _root(node) == name:
                return True
            case ast.AugAssign(target=changed) | ast.Expr(ast.Call(ast.Attribute(changed))) if _root(changed) == name:
                return True
            case ast.Assign([ast.Name(id=target)], value) if target == name:
                if any(_root(inner) == name for inner in ast.walk(value)):
                    return True
    return False
