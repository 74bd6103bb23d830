"""The README, the docs and the examples run as they are written, and the package installs."""

import os
import re
import shlex
import shutil
import textwrap

import pytest

from tests.support import ROOT, run_python, run_script, torchrun

PAGES = [ROOT / "README.rst", *sorted((ROOT / "docs").glob("*.rst"))]
BLOCK = re.compile(r"^\.\. code-block:: (python|console)\n((?:\n| {4}.*\n)+)", re.MULTILINE)
CODE = {page.name: blocks for page in PAGES if (blocks := BLOCK.findall(page.read_text()))}


@pytest.mark.parametrize("page", CODE)
def test_each_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope, with_checkout = {}, os.environ | {"PYTHONPATH": str(ROOT)}
    for number, (language, code) in enumerate(CODE[page]):
        if language == "python":
            script = tmp_path / f"block_{number}.py"  # A method is sliced only if it has a source.
            script.write_text(textwrap.dedent(code))
            exec(compile(script.read_text(), script, "exec"), scope)
        for command in re.findall(r"\$ (easyloader .*)", code):
            assert run_script("-m", *shlex.split(command), cwd=tmp_path, env=with_checkout)


def test_the_docs_build_without_warnings(tmp_path):
    run_script("-m", "sphinx", "-W", "-q", ROOT / "docs", tmp_path)
    assert "grain_size" in (tmp_path / "reference.html").read_text()


def accuracies(output):
    return [float(number) for number in re.findall(r"accuracy ([\d.]+)%", output)]


@pytest.mark.parametrize("name", ["distributed", "lightning_module", "tabular", "text"])
def test_each_example_learns(name):
    script = ROOT / "examples" / f"{name}.py"
    output = torchrun(script) if name == "distributed" else run_script(script)
    assert min(accuracies(output)) > 85


def test_the_elastic_example_stops_on_two_ranks_and_finishes_on_three(tmp_path):
    script = ROOT / "examples" / "elastic.py", tmp_path / "run.pt"
    assert "2 ranks: each row seen 1 to 2 times" in torchrun(*script, "--steps=60")
    output = torchrun(*script, "--batch-size=8", ranks=3)
    assert "3 ranks: each row seen 6 to 6 times" in output
    assert min(accuracies(output)) > 85


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(tmp_path, source):
    offline = ["-q", "--no-deps", "--no-build-isolation", "--no-index"]
    if source == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        (form,) = re.findall(r'"(easyloader.* @ git.*)"', PAGES[0].read_text())
        package = form.replace("$PWD", ROOT.as_uri().removeprefix("file://"))
    else:
        shutil.copytree(
            ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
        )
        run_script("-m", "pip", "wheel", *offline, "-w", tmp_path, tmp_path / "copy")
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    run_script("-m", "pip", "install", *offline, "--target", site, package)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run_script("-c", "import easyloader; print(easyloader.__file__)", **outside).startswith(
        str(site)
    )
    assert (site / "easyloader" / "py.typed").exists()
    assert "convert" in run_script(site / "bin" / "easyloader", "--help", **outside)
    scores = accuracies(
        run_script(shutil.copy(ROOT / "examples" / "digits.py", tmp_path), **outside)
    )
    assert len(scores) == 3
    assert min(scores) > 90


def test_imports_run_one_way():
    layers = [
        "order",
        "columns",
        "storage",
        "dataset",
        "loader",
        "aligned",
        "convert",
        "bench",
        "cli",
    ]
    for depth, layer in enumerate(layers):
        for file in (ROOT / "easyloader" / layer).rglob("*.py"):
            imported = set(re.findall(r"from easyloader\.(\w+)", file.read_text()))
            assert not imported & set(layers[depth + 1 :]), file
    code = (
        "import sys; from easyloader.convert import repack, tables; print('torch' in sys.modules)"
    )
    assert run_python(code) == "False"
