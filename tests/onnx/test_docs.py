"""docs/operators.md ends with tables that the code generates. Run this file to bring them up to date."""

import re
import subprocess

from onnx import defs
from runner import PROGRAM, ROOT

PAGE = ROOT / "docs" / "operators.md"
MARK = "<!-- Generated from src/onnx/operators by `python3 tests/onnx/test_docs.py`. -->\n"


def tables():
    return subprocess.run([PROGRAM, "operators"], check=True, capture_output=True, text=True).stdout


def current_page():
    return PAGE.read_text().partition(MARK)[0] + MARK + tables()


def test_the_page_is_current():
    assert PAGE.read_text() == current_page(), "run: python3 tests/onnx/test_docs.py"


def test_every_attribute_since_opset_7_is_understood():
    listed = dict(re.findall(r"^\| (\w+) \| ([\w ]*) \|", tables(), re.MULTILINE))
    missing = {
        (name, attribute)
        for name, attributes in listed.items()
        for opset in range(7, 30)
        if defs.has(name, opset)
        for attribute in defs.get_schema(name, opset).attributes
        if attribute not in attributes.split()
    }
    assert len(listed) > 150
    assert missing == {("Constant", "value_string"), ("Constant", "value_strings")}


if __name__ == "__main__":
    PAGE.write_text(current_page())
