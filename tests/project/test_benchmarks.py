"""No test runs the benchmarks, so a name that one takes from another could vanish unseen."""

import ast
import symtable

from places import ROOT


def test_each_name_that_a_benchmark_imports_from_another_is_there():
    sources = {path.stem: path.read_text() for path in ROOT.glob("benchmarks/*.py")}
    names = {
        stem: symtable.symtable(text, stem, "exec").get_identifiers()
        for stem, text in sources.items()
    }
    wanted = [
        (stem, node.module, alias.name)
        for stem, text in sources.items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.ImportFrom) and node.module in sources
        for alias in node.names
    ]
    assert wanted
    assert [(stem, other, name) for stem, other, name in wanted if name not in names[other]] == []
