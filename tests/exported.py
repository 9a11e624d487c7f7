"""Run an exported model for real."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def compiled(source, name="model", level="-O0"):
    """Return the function of a C source, which must compile without a warning."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.c").write_text(source, "ascii")
        command = ["cc", *STRICT, level, "-shared", "-fPIC", "model.c", "-lm"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return ctypes.CDLL(str(Path(folder, "a.out")))[name]


def run_c(function, X, m):
    """Return y (n, m) and the Jacobian (n, m, d)."""

    def address(array):
        return ctypes.c_void_p(array.ctypes.data)

    X = np.array(X, float, order="C")
    n, d = X.shape
    # The extra entries would show a write past the end.
    y, alone, jacobian = (np.full((n, size + 1), -7.0) for size in (m, m, m * d))
    for i in range(n):
        function(address(X[i]), address(y[i]), address(jacobian[i]))
        function(address(X[i]), address(alone[i]), None)
    np.testing.assert_array_equal(alone, y)
    assert (y[:, -1] == -7).all() and (jacobian[:, -1] == -7).all()
    return y[:, :-1], jacobian[:, :-1].reshape(n, m, d)


def run_onnx(proto, X):
    """Return all outputs, from ONNX Runtime with its optimisations on."""
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, {"X": np.asarray(X, float)})
