"""Only `controller` knows znodes. import-linter keeps their layout from being imported elsewhere.

That leaves two ways round it, which this test closes: spelling a path out, and building one of the
store's operations, which share a module with the errors that everyone needs.
"""

import ast
import re
from pathlib import Path

import pytest

from controller.store import znodes

ROOT = Path(__file__).parents[2]
TOP_LEVEL = {
    path.split("/")[1]
    for name, path in vars(znodes).items()
    if name.isupper()
    if isinstance(path, str)
}
PATH = re.compile(rf"/({'|'.join(sorted(TOP_LEVEL))})(/|$)")
OPERATIONS = {"Check", "Create", "Delete", "Put", "Znode", "ZnodeOperation"}


def uses_of_znodes(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and PATH.match(str(node.value)):
            yield node.value
        elif isinstance(node, ast.ImportFrom) and node.module == "controller.store":
            yield from OPERATIONS.intersection(alias.name for alias in node.names)


@pytest.mark.parametrize("package", ["broker", "klamm"])
def test_no_module_outside_the_controller_names_a_znode(package):
    files = list((ROOT / package).rglob("*.py"))
    assert files
    assert not [(str(file), use) for file in files for use in uses_of_znodes(file.read_text())]


def test_a_path_and_an_operation_would_be_found():
    source = 'from controller.store import Put\npath = f"/brokers/ids/{broker_id}"'
    assert list(uses_of_znodes(source)) == ["Put", "/brokers/ids/"]
