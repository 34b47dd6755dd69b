# The Python package is a thin front end, in layers.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import ast
import graphlib
import re

from support import ROOT

PACKAGE = ROOT / "python"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(
        ".__init__"
    ): ast.parse(path.read_text())
    for path in (PACKAGE / "fuser").rglob("*.py")
}


def imports(node):
    """Those inside functions count too, but not those that only name types."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield inner if inner in MODULES else node.module
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def test_no_modules_import_each_other_in_a_circle():
    graph = {
        name: set(imports(tree)) & MODULES.keys() for name, tree in MODULES.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("fuser._private.graph") < order.index("fuser")


def test_no_module_holds_ir_text():
    ir = re.compile(r"tensor<|func\.func|%\w+ = |\^bb|\barith\.[a-z]|loc\(")
    assert [
        (name, node.value)
        for name, tree in MODULES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and ir.search(str(node.value))
    ] == []
