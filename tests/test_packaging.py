import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from support import ROOT, TAIL, seamproof


def shell(*command, cwd=None):
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def project(tmp_path):
    leftovers = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "seamproof-runs")
    return shutil.copytree(ROOT, tmp_path / "project", ignore=leftovers)


def test_the_gpu_recipe_runs_from_a_venv_with_no_index_and_outlives_a_part_that_errs(tmp_path, project):
    shell(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", tmp_path / "wheels", "setuptools")
    variables = {
        "PYTHON": sys.executable,
        "VENV_FLAGS": "--system-site-packages --without-pip",
        "CONSTRAINTS": "",
        "EXTRAS": "",
        "WHEELS": tmp_path / "wheels",
        "SEAMPROOF_CACHE": tmp_path / "cache",
        "PARTS": "moshi-mimi tests",
        "FLAGS": "--device cpu --into pages --cores 1",
    }
    command = ["make", "gpu-evidence", *(f"{name}={value}" for name, value in variables.items())]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode
    assert "no package index offers moshi" in done.stdout, done.stderr
    (page,) = (project / "pages").iterdir()
    assert (page.name, "on no GPU" in page.read_text()) == ("tests.md", True)
    assert "tests: published after" in done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_outside_the_checkout(tmp_path, project, source):
    if source == "wheel":
        shell(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, project)
        (requirement,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(requirement).namelist()
        assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"seamproof"}
        assert not [name for name in names if "published" in name or "/tests/" in name]
        assert "seamproof/harness/mutation/equivalent.toml" in names
    else:
        shell("git", "init", "-q", cwd=project)
        shell("git", "add", "-A", cwd=project)
        shell("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "all", cwd=project)
        requirement = f"git+{project.as_uri()}"

    # The new environment borrows this one's libraries. A path in a .pth file does not bring the editable install along.
    python = tmp_path / "env" / "bin" / "python"
    shell(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    shell(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    (packages,) = (tmp_path / "env").glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(project)
    assert shell(python, "-c", "import seamproof.harness as h; print(h.__file__)", cwd=tmp_path).startswith(
        str(packages)
    )

    program = (python.with_name("seamproof"),)
    example = (ROOT / "README.md").read_text().partition('title="my_codec.py"\n')[2].partition("```")[0]
    (tmp_path / "my_codec.py").write_text(example)
    assert seamproof("check", "my_codec.py", "--examples=0", cwd=tmp_path, program=program).status == 0
    targets = ("reference:specials-as-zero", "reference")
    done = seamproof(
        "compare",
        *targets,
        "-c",
        TAIL,
        "-m",
        "trace",
        "--examples=0",
        "--expect-fix",
        "--out=run",
        cwd=tmp_path,
        program=program,
    )
    assert done.status == 0
    assert "FIXED" in (tmp_path / "run" / "report.html").read_text().upper()
    assert (
        seamproof(
            "replay",
            ROOT / "tests/reports/format-1/findings/5c9d0e/case.json",
            "reference:own-length-trim",
            cwd=tmp_path,
            program=program,
        ).status
        == 1
    )
