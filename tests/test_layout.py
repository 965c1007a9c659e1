import ast
import importlib.metadata
import importlib.util
import subprocess
import sys
import tomllib

import pytest

from support import ROOT

MAY_IMPORT = {
    "oracles": set(),
    "sweeps": {"oracles"},
    "fixtures": {"oracles"},
    "reports": set(),
    "harness": {"oracles", "sweeps", "fixtures", "reports"},
}
# Each part of the harness may import only those after it.
LAYERS = [
    *("cli", "testing", "probe", "mutation", "audio", "settings", "running", "locating", "reuse", "editing"),
    *("adapter", "engines", "proof", "core", "arithmetic", "graphs", "weights", "loading", "targets", "registry"),
    *("checks", "confinement", "devices", "modes", "patching", "reads", "cache", "errors"),
]


def imports_of(folder):
    for file in (ROOT / folder).rglob("*.py") if (ROOT / folder).is_dir() else [ROOT / f"{folder}.py"]:
        package = ".".join(["seamproof", *file.relative_to(ROOT).parent.parts])
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((alias.name, None) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from ((f"{module}.{alias.name}", alias.name) for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_folders_import_only_those_below_them(folder):
    ours = {name.split(".")[1] for name, _ in imports_of(folder) if name.startswith("seamproof.")}
    assert ours - {folder} <= MAY_IMPORT[folder]


def test_imports_in_the_harness_point_down():
    parts = [each.stem for each in (ROOT / "harness").iterdir() if each.suffix == ".py" or any(each.glob("*.py"))]
    assert sorted(parts) == sorted([*LAYERS, "__init__"])
    for place, part in enumerate(LAYERS):
        names = (name.split(".") for name, _ in imports_of(f"harness/{part}"))
        assert not {name[2] for name in names if name[:2] == ["seamproof", "harness"]} & set(LAYERS[:place]), part


def test_an_engines_declaration_imports_only_declarations():
    for file in (ROOT / "harness" / "engines").glob("*/checks.py"):
        assert all(name.split(".")[-2] == "checks" for name, _ in imports_of(file.with_suffix("")))


def test_fixtures_take_only_types_and_constants_from_the_oracles():
    taken = {name for module, name in imports_of("fixtures") if module.startswith("seamproof.oracles")}
    assert taken
    assert all(name[0].isupper() for name in taken)


def test_the_reference_shares_nothing_with_the_oracles():
    assert not [module for module, _ in imports_of("fixtures/reference") if ".oracles" in module]


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = (file.parent.relative_to(ROOT) for folder in MAY_IMPORT for file in (ROOT / folder).rglob("*.py"))
    assert set(listed) == {".".join(["seamproof", *folder.parts]) for folder in folders}


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("harness.cli.app", {"torch", "numpy", "rich", "hypothesis"}),
        ("harness.cli.checking", {"torch", "hypothesis"}),
        ("harness.adapter", {"seamproof.harness.engines.vllm_omni.engine"}),
        ("reports.html", {"torch"}),
        ("harness.engines.vllm_omni.functions.qwen3_omni.crops", {"transformers", "hypothesis", "crosshair"}),
    ],
)
def test_heavy_libraries_load_only_when_needed(module, heavy):
    code = f"import sys, seamproof.{module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not heavy & set(loaded)


def test_installing_adds_no_pytest_plugin():
    assert {point.group for point in importlib.metadata.distribution("seamproof").entry_points} == {"console_scripts"}
