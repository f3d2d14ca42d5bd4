"""ONNX's node tests, from the folder that TILERY_VECTORS names."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

from support import read_csv


def folder():
    if not os.environ.get("TILERY_VECTORS"):
        pytest.skip("TILERY_VECTORS is not set", allow_module_level=True)
    return Path(os.environ["TILERY_VECTORS"], "onnx")


def read_cases(*operators):
    return [case for case in read_csv(folder() / "index.csv") if case["op"] in operators]


def load_tensors(listed):
    entries = (entry.split(":") for entry in listed.split(";"))
    return {role: torch.from_numpy(np.load(folder() / file)) for role, _, _, file in entries}


def attributes_of(case):
    return {name: float(value) for name, value in (pair.split("=") for pair in case["attributes"].split(";") if pair)}
