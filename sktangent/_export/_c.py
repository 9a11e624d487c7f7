"""Write a program as one C99 function."""

from __future__ import annotations

import json
import textwrap
from collections import defaultdict

from ..engine._layer import Array
from ._program import ExportedModel, Tables, Vector, needed

# Unlike fmax and fmin, these comparisons pass a NaN on.
_FORMULAS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "maximum": "{0} < {1} ? {1} : {0}",
    "minimum": "{0} > {1} ? {1} : {0}",
    "greater": "{0} > {1}",
    "absolute": "fabs({0})",
    "known": "isnan({0}) ? 0 : {0}",
    "seed": "i == k",
} | {name: name + "({0})" for name in ("exp", "expm1", "log1p", "sin", "sqrt", "tanh")}


class _Function:
    """The arrays of a function, and the statements that fill them."""

    def __init__(self, program: ExportedModel) -> None:
        vectors = needed(program.y, program.slopes)
        self.tables = Tables(vectors)
        self.names = {
            v: self.tables.of[v][0] for v in vectors if v.operation == "constant"
        }
        self.names[program.x] = "x"
        # In the order in which they run, or an array would be reused too soon.
        computed = (v for v in vectors if v not in self.names)
        self.computed = sorted(computed, key=lambda vector: vector.is_seeded)
        self.widths: dict[str, int] = {}
        self._allot({program.y, program.slopes})

    def _allot(self, results: set[Vector]) -> None:
        """Give each vector an array. Arrays are reused, to keep the stack small."""
        last = {operand: v for v in self.computed for operand in v.operands}
        free: dict[int, list[str]] = defaultdict(list)
        for vector in self.computed:
            spare = free[vector.width]
            self.names[vector] = name = spare.pop() if spare else f"t{len(self.widths)}"
            self.widths[name] = vector.width
            for operand in dict.fromkeys(vector.operands):
                if (
                    last[operand] is vector
                    and operand not in results
                    and self.names[operand] in self.widths
                    # The loop over the seeds reads what came before it many times.
                    and operand.is_seeded == vector.is_seeded
                ):
                    free[operand.width].append(self.names[operand])

    def declarations(self) -> list[str]:
        """Return the constants and the arrays for work."""
        tables = [_table(name, array) for name, array in self.tables.arrays.items()]
        return tables + [f"double {t}[{n}] = {{0}};" for t, n in self.widths.items()]

    def entry(self, vector: Vector) -> str:
        """Return entry i of a vector."""
        return f"{self.names[vector]}[{'i' if vector.width > 1 else 0}]"

    def statement(self, vector: Vector) -> str:
        """Return the code that computes a vector."""
        out, loop = self.names[vector], _loop("i", vector.width)
        if vector.operation in _FORMULAS:
            entries = map(self.entry, vector.operands)
            return f"{loop} {out}[i] = {_FORMULAS[vector.operation].format(*entries)};"
        (operand,) = vector.operands
        given = self.names[operand]
        if vector.operation == "largest":
            return (
                f"{_loop('i', operand.width)} "
                f"if (!i || {given}[i] > {out}[0]) {out}[0] = {given}[i];"
            )
        table, is_transposed = self.tables.of[vector]
        rows, columns = self.tables.arrays[table].shape
        to, of = "ij" if is_transposed else "ji"
        return (
            f"{loop} {out}[i] = 0;\n{_loop('i', rows)} {_loop('j', columns)} "
            f"{out}[{to}] += {given}[{of}] * {table}[{columns}L * i + j];"
        )


def _loop(index: str, count: int) -> str:
    return f"for (long {index} = 0; {index} < {count}; {index}++)"


def _table(name: str, array: Array) -> str:
    numbers = list(map(repr, array.ravel().tolist()))
    lines = [", ".join(numbers[i : i + 3]) for i in range(0, len(numbers), 3)]
    body = lines[0] if len(lines) == 1 else "\n" + _indented(",\n".join(lines)) + "\n"
    return f"static const double {name}[{array.size}] = {{{body}}};"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def _block(head: str, statements: list[str]) -> str:
    return head + " {\n" + _indented("\n".join(statements)) + "\n}"


def _quoted(text: str) -> str:
    """Return a JSON string that can neither end a comment nor hold a trigraph."""
    return json.dumps(text).replace("*", r"\u002a").replace("??", r"\u003f\u003f")


def _comment(program: ExportedModel, n_bytes: int) -> str:
    d, m = program.x.width, program.y.width
    lines = [
        f"Written by sktangent. Re-entrant, with {n_bytes} bytes of local arrays.",
        "",
        f"x: one row of {d} feature(s), in raw units.",
        *(f"  x[{j}] is {_quoted(name)}" for j, name in enumerate(program.features)),
        *(
            f"  x[{j}] = {number!r} stands for {_quoted(level)}"
            for j, levels in program.categories.items()
            for level, number in levels.items()
        ),
        *(
            f"  x[{j}] was trained from {ends[0]!r} to {ends[1]!r}"
            for j, ends in enumerate(program.ranges)
            if ends
        ),
        f"y: receives {m} output(s).",
        *(
            f"  y[{i}] is the probability of {_quoted(label)}"
            for i, label in enumerate(program.classes)
        ),
        *(f"  y[{i}] is {_quoted(name)}" for i, name in enumerate(program.outputs)),
        f"jacobian: null, or receives dy[i]/dx[j] at [{d} * i + j].",
    ]
    return "\n".join(["/*", *(f" * {line}".rstrip() for line in lines), " */"])


def c_source(program: ExportedModel, name: str) -> str:
    """Return a translation unit that defines the function."""
    function, y, slopes = _Function(program), program.y, program.slopes
    d, for_values = program.x.width, set(needed(y))
    once, for_each_seed = [], []
    for vector in function.computed:
        statement = function.statement(vector)
        if vector.is_seeded:
            for_each_seed.append(statement)
        elif vector in for_values:
            once.append(statement)
        else:
            once.append(_block("if (jacobian)", [statement]))
    place = f"{d}L * k + i" if program.is_reverse else f"{d}L * i + k"
    for_each_seed.append(
        f"{_loop('i', slopes.width)} jacobian[{place}] = {function.entry(slopes)};"
    )
    body = [
        *function.declarations(),
        "",
        *once,
        f"{_loop('i', y.width)} y[i] = {function.entry(y)};",
        "if (!jacobian) return;",
        _block(_loop("k", min(d, y.width)), for_each_seed),
    ]
    head = f"void {name}(const double *x, double *y, double *jacobian)"
    comment = _comment(program, 8 * sum(function.widths.values()))
    return f"#include <math.h>\n\n{comment}\n{head};\n\n{_block(head, body)}\n"
