"""Attention's ONNX form against pirun's scalar reference: segments, grouped heads, past keys, causal and cross."""

import subprocess

import harness.exports  # noqa: F401 (it turns ONNX Runtime's telemetry off)
import numpy as np
import onnxruntime
from harness import PROGRAM

import onnx


def test_every_form_of_attention(tmp_path):
    subprocess.run([PROGRAM.parent / "tests/write_attention", tmp_path], check=True)
    models = sorted(tmp_path.glob("*.onnx"))
    assert len(models) == 48
    for model in models:
        onnx.checker.check_model(model, full_check=True)
        (got,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {})
        expected = np.fromfile(model.with_suffix(".bin"), np.float32)
        np.testing.assert_allclose(got.ravel(), expected, atol=1e-5, err_msg=model.name)
