"""The shape of the code, as docs/architecture.md gives it."""

import ast
import graphlib
import inspect
import re
from pathlib import Path

import pytest

import nearbench
from nearbench.index.registry import installed

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "harness/nearbench"
LAYERS = [
    "base",
    "kernels",
    "index",
    "worker",
    "data",
    "workloads",
    "results",
    "running",
    "report",
    "tuning knn",
    "cli",
]
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
MODULES = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.glob("*/**/*.py")}


def imports_in(source, module=""):
    """Every name imported from nearbench, in full, at any depth of the file."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = module.split(".")[: -node.level] if node.level else []
            names = [".".join([*start, *filter(None, [node.module]), alias.name]) for alias in node.names]
        yield from (name for name in names if name.startswith("nearbench") and name != "nearbench.__version__")


def wrong_way(module, source):
    own = module.split(".")[1]
    layers = {name: [*name.split("."), ""][1] for name in imports_in(source, module)}
    return [name for name, layer in layers.items() if layer != own and RANKS.get(layer, 99) >= RANKS[own]]


def test_each_layer_imports_only_those_above_it():
    assert {path.name for path in PACKAGE.glob("*.py")} == {"__init__.py", "__main__.py"}
    assert {module.split(".")[1] for module in MODULES} == set(RANKS)
    assert not {module: found for module, path in MODULES.items() if (found := wrong_way(module, path.read_text()))}


@pytest.mark.parametrize(
    "source",
    [
        "from nearbench.cli.main import main",
        "def later():\n    import nearbench.cli.main",
        "from ..knn import study",
        "from nearbench import run",
        "import nearbench",
        "from nearbench_adapters.linear import Linear",
    ],
)
def test_the_rule_sees_every_form_of_import(source):
    assert wrong_way("nearbench.tuning.tuner", source)


def test_no_modules_import_each_other():
    needs = {}
    for module, path in MODULES.items():
        names = list(imports_in(path.read_text(), module))
        needs[module] = {name for full in names for name in (full, full.rpartition(".")[0]) if name in MODULES}
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(MODULES)


def test_adapters_use_only_public_names():
    for path in (ROOT / "adapters").rglob("*.py"):
        source = path.read_text()
        imported = {name for name in imports_in(source) if not name.startswith("nearbench_adapters")}
        assert imported <= {f"nearbench.{name}" for name in nearbench.__all__}, path
        assert set(re.findall(r"\bkernels\.(\w+)", source)) <= set(nearbench.kernels.__all__), path


def texts_in(path):
    constants = [node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)]
    return {value for value in constants if isinstance(value, str)}


def test_the_harness_knows_no_adapter_by_name():
    # Format 1 did not store which index was the exact scan.
    naming = {module for module, path in MODULES.items() if texts_in(path) & set(installed())}
    assert naming == {"nearbench.results.format1"}


def test_only_the_command_line_and_the_progress_object_print_or_exit():
    loud = {module for module, path in MODULES.items() if re.search(r"\b(print|sys\.exit)\(", path.read_text())}
    assert {module for module in loud if not module.startswith("nearbench.cli.")} == {"nearbench.base.progress"}


@pytest.mark.parametrize("name", ["run", "tune", "knn_study", "write_truth", "diff", "load_dataset"])
def test_public_functions_show_their_parameters(name):
    kinds = {parameter.kind for parameter in inspect.signature(getattr(nearbench, name)).parameters.values()}
    assert inspect.Parameter.VAR_KEYWORD not in kinds


def test_the_architecture_page_names_real_modules():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(\w+(?:/\w+)+)\.py`", page))
    missing = {name for name in named if not any((top / f"{name}.py").exists() for top in (ROOT, PACKAGE))}
    assert len(named) > 30 and not missing
