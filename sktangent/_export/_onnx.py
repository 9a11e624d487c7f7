"""Write a program as an ONNX graph, in double precision."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from ._program import ExportedModel, Tables, Vector, needed

_OPSET, _IR_VERSION = 13, 7
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    "exp": "Exp",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}


class _Graph:
    """Nodes and their constants. A vector is a tensor (rows, 1 or seeds, width)."""

    def __init__(self, vectors: list[Vector]) -> None:
        self.nodes: list[Any] = []
        self.tables = Tables(vectors)
        # Even a lone number is a matrix. ONNX Runtime would fuse a scalar into a
        # product, as a float32.
        self.constants = dict(self.tables.arrays)
        self.names: dict[Vector, str] = {}
        for vector in vectors:
            operands = [self.names[operand] for operand in vector.operands]
            self.names[vector] = self._written(vector, *operands)

    def node(self, operator: str, *inputs: Any, to_name: str = "", **more: Any) -> str:
        """Add a node, whose inputs are names or arrays, and return its output."""
        names = [v if isinstance(v, str) else self._constant(v) for v in inputs]
        output = to_name or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **more))
        return output

    def _constant(self, array: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(array)
        return name

    def _written(self, vector: Vector, *operands: str) -> str:
        node, one = self.node, [[1.0]]
        match vector.operation:
            case "input":
                return node("Unsqueeze", "X", np.array([1], np.int64))
            case "constant":
                return self.tables.of[vector][0]
            case "product":
                matrix, is_transposed = self.tables.of[vector]
                matrix = node("Transpose", matrix) if is_transposed else matrix
                return node("MatMul", *operands, matrix)
            case "largest":
                return node("ReduceMax", *operands, axes=[2])
            case "seed":
                places = np.arange(vector.width)
                same = node("Equal", places[None, :, None], places)
                return node("Cast", same, to=TensorProto.DOUBLE)
            case "known":
                return node("Where", node("IsNaN", *operands), [[0.0]], *operands)
            case "greater":
                return node("Cast", node("Greater", *operands), to=TensorProto.DOUBLE)
            # ONNX lacks these two, and the plain formulas lose the digits near zero.
            case "expm1":
                half = node("Tanh", node("Mul", *operands, [[0.5]]))
                return node("Mul", half, node("Add", node("Exp", *operands), one))
            case "log1p":
                total = node("Add", *operands, one)
                lost = node("Sub", *operands, node("Sub", total, one))
                return node("Add", node("Log", total), node("Div", lost, total))
        operator, last = _OPERATORS[vector.operation], vector.operands[-1]
        if not _passes_for_neutral(last):
            return node(operator, *operands)
        # Two copies of the number are left alone.
        copies = last.data.repeat(max(vector.width, 2), axis=1)
        found = node(operator, operands[0], copies)
        return found if vector.width > 1 else node("ReduceMax", found, axes=[2])


def _passes_for_neutral(vector: Vector) -> bool:
    """Tell whether ONNX Runtime would drop a step with this number, as with 0 or 1."""
    if vector.operation != "constant" or vector.width > 1:
        return False
    number = vector.data.item()
    return 0 < abs(number) < 1e-37 or 0 < abs(number - 1) < 1e-7


def onnx_model(program: ExportedModel, jacobian: bool) -> ModelProto:
    """Return the model, with the Jacobian as a second output if asked."""
    x, y, slopes = program.x, program.y, program.slopes
    graph = _Graph(needed(y, slopes) if jacobian else needed(y))
    node, names = graph.node, graph.names
    shapes = {"y": [] if program.is_flat else [y.width]}
    axes = np.array([1, 2] if program.is_flat else [1], np.int64)
    node("Squeeze", names[y], axes, to_name="y")
    if jacobian:
        shapes["jacobian"] = [*shapes["y"], x.width]
        found = names[slopes]
        if not program.is_reverse:
            found = node("Transpose", found, perm=[0, 2, 1])
        # A linear model's Jacobian has no rows yet.
        found = node("Expand", found, node("Shape", names[x]))
        shape = np.array([0, *shapes["jacobian"]], np.int64)
        node("Reshape", found, shape, to_name="jacobian")

    def declared(name: str, shape: list[int]) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows", *shape])

    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "model",
            [declared("X", [x.width])],
            [declared(*pair) for pair in shapes.items()],
            [numpy_helper.from_array(a, name) for name, a in graph.constants.items()],
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="sktangent",
    )
    texts = {
        "feature_names": program.features,
        "output_names": program.outputs,
        "classes": program.classes,
        "categories": dict(program.categories),
        "training_ranges": list(program.ranges),
    }
    helper.set_model_props(model, {k: json.dumps(v) for k, v in texts.items() if v})
    return model
