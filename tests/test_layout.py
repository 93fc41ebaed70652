import ast
import subprocess
import sys

from support import ROOT

import poseidon_lab as lab

LAYERS = "errors excerpts files progress ir frontends backends inputs reference profiling"
LAYERS += " candidates solve upstream study teach gallery views workbench magic doctor cli"


def test_imports_point_down_the_layers():
    rank = {name: position for position, name in enumerate(LAYERS.split())}
    package, checked = ROOT / "poseidon_lab", 0
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.parse(path.read_text()).body if own in rank else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("poseidon_lab."):
                assert rank[node.module.split(".")[1]] <= rank[own], f"{path} imports {node.module}"
                checked += 1
    assert checked > 100


def test_importing_loads_no_heavy_package():
    code = "import sys, poseidon_lab; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout.split()
    assert not {"pandas", "plotly", "sympy", "egglog", "llvmlite", "mpmath", "flint", "ipywidgets"} & set(
        loaded
    )


def test_the_reference_page_names_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text()
    for name in lab.__all__:
        assert name in page
        whole = isinstance(getattr(lab, name), type) and name not in ("Kernel", "CostModel")
        own = vars(getattr(lab, name)) if whole else {}
        assert not [member for member in own if not member.startswith("_") and member not in page]
