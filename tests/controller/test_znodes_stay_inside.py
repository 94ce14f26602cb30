"""Only `controller` knows znodes.

import-linter keeps their layout and the store's operations from being imported elsewhere. This
test sees to it that no path is spelled out instead.
"""

import ast
import re
from pathlib import Path

from controller.store import znodes

ROOT = Path(__file__).parents[2]
PATHS = [path for name, path in vars(znodes).items() if name.isupper() and isinstance(path, str)]
PATH = re.compile(rf"/({'|'.join(path.split('/')[1] for path in PATHS)})(/|$)")


def paths_in(package):
    return {
        (file.name, node.value)
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and PATH.match(str(node.value))
    }


def test_only_the_store_spells_out_the_path_of_a_znode():
    assert ("znodes.py", "/brokers/ids") in paths_in("controller/store")
    assert paths_in("controller") == paths_in("controller/store")
    assert not paths_in("broker") | paths_in("klamm")
