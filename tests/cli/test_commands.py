import json
import os
import re
import signal
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import pytest
from PIL import Image

from easyloader import H5Dataset, bench_h5, inspect_h5
from easyloader.bench.results import recommend
from easyloader.cli.display import size_text
from tests.storage.servers import serving
from tests.support import ROOT, real_files, run_python, write_h5


def run(*arguments, code=None, **options):
    """The command in a process of its own, started by ``code`` if that is given."""
    start = ["-m", "easyloader"] if code is None else ["-c", textwrap.dedent(code)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, *start, *map(str, arguments)]
    return subprocess.run(command, text=True, cwd=ROOT, timeout=120, **options)


def file_size_limit(size):
    resource = pytest.importorskip("resource")
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.fixture
def table(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,y\n" + "1,2.5,x\n" * 50_000)
    return tmp_path / "a.csv"


def test_convert_ends_with_the_line_that_loads_its_result(table, path):
    done = run("convert", table, path, "--stack", "x=a, b", "--dtype", "x=float32")
    scope = {}
    exec(done.stdout.splitlines()[-1], scope)
    assert next(iter(scope["loader"]))[0].tolist() == [[1, 2.5]] * 256
    scope["loader"].dataset.close()  # Windows cannot replace an open file.
    assert json.loads(run("convert", table, path, "--force", "--json").stdout)["rows"] == 50_000


def test_a_terminal_gets_a_progress_bar(table, path):
    pty = pytest.importorskip("pty")
    reader, terminal = pty.openpty()
    run("convert", table, path, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"})
    os.set_blocking(reader, False)
    assert b"writing" in os.read(reader, 1 << 16)
    os.close(reader)
    os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["convert", "absent.csv", "b.h5"], "absent.csv"),
        (["convert", "setup.py", "b.h5"], ".parquet"),
        (["convert", "a", "b", "--stack", "x"], "NAME=COL"),
        (["inspect", "setup.py"], "HDF5"),
        (["inspect"], "Missing argument"),
        (["bench", "a.h5", "--grain-sizes", "1,big"], "'big'"),
        (["nope"], "nope"),
    ],
)
def test_an_error_is_one_line_on_stderr(arguments, cause):
    done = run(*arguments)
    assert (bool(done.returncode), done.stdout, len(done.stderr.splitlines())) == (True, "", 1)
    assert cause in done.stderr


def test_a_missing_extra_is_named_with_its_install_command(table, path):
    code = "import sys; sys.modules['pyarrow'] = None; import easyloader.__main__"
    assert "pip install pyarrow" in run("convert", table, path, code=code).stderr


@pytest.mark.parametrize("source", ["table", "hdf5"])
def test_the_old_target_outlives_a_refusal_and_a_full_disk(table, path, source):
    source = (
        table if source == "table" else write_h5(table.with_suffix(".hdf5"), x=np.arange(99_999))
    )
    path.write_text("old")
    before = set(path.parent.iterdir())
    assert "--force" in run("convert", source, path).stderr
    assert "source itself" in run("convert", source, source, "--force").stderr
    done = run(
        "convert",
        source,
        path,
        "--force",
        preexec_fn=file_size_limit(99_999),
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert (path.read_text(), set(path.parent.iterdir())) == ("old", before)


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK", "SIGKILL"])
def test_a_conversion_that_is_killed_leaves_no_target(tmp_path, path, how):
    if not hasattr(signal, how):
        pytest.skip(f"this system has no {how}")
    how = getattr(signal, how)
    (tmp_path / "a.csv").write_text("a\n1\n")
    code = f"""
        import signal, easyloader.cli, easyloader.convert.writer as writer
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(getattr(signal, "SIGHUP", signal.SIGTERM), signal.SIG_DFL)
        writer.write_rows = lambda *_: signal.raise_signal({int(how)})
        easyloader.cli.main()
    """
    done = run("convert", tmp_path / "a.csv", path, code=code)
    assert done.returncode in (128 + how, -how)
    assert not path.exists()
    assert len(list(tmp_path.iterdir())) == 1 + (how.name == "SIGKILL")


@pytest.mark.parametrize(
    ("holds", "room"),
    [("text", 100_000), ("text", 9_000_000), ("numbers", 500_000), ("records", 100_000)],
)
def test_a_disk_that_fills_up_is_an_error(tmp_path, path, holds, room):
    noise = np.random.default_rng(0).random((4000, 50))
    contents = {
        "text": {"x": np.array(["words " * 20] * 100_000, h5py.string_dtype())},
        "numbers": {"x": noise},
        "records": {f"r{number}/x": noise[:number] for number in range(1, 40)},
    }
    write_h5(path, **contents[holds])
    done = run(
        "convert",
        path,
        tmp_path / "out.h5",
        "--compression=gzip",
        preexec_fn=file_size_limit(room),
    )
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "File too large" in done.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_image_options_and_the_size_reach_the_terminal(tmp_path, path):
    assert "--skip-bad" in run("convert", "-h").stdout
    (tmp_path / "pets/cat").mkdir(parents=True)
    Image.new("RGB", (9, 5)).save(tmp_path / "pets/cat/a.png")
    (tmp_path / "pets/cat/b.png").touch()
    options = ["--encoded", "--skip-bad", "--classes", "dog,cat", "--size", "4x4", "--fit", "pad"]
    shown = run("convert", tmp_path / "pets", path, *options).stdout
    assert "skipped 'cat/b.png'" in shown
    assert f"({path.stat().st_size / 1000:.3g} kB)" in shown
    with h5py.File(path) as file:
        assert (file["labels"][0], file["images"].attrs["fit"]) == (1, "pad")


@pytest.fixture
def layouts(path):
    with h5py.File(path, "w") as file:
        file["y"] = np.arange(4000) // 400
        file.create_dataset("x", data=np.ones((4000, 8), "f4"), chunks=(100, 2), compression="gzip")
        file["[red]\x1b[2J"] = np.array(["a"] * 4000, h5py.string_dtype())
    return path


def test_inspect_says_how_each_key_is_read(layouts):
    report = json.loads(run("inspect", layouts, "--json").stdout)
    assert report == inspect_h5(layouts)
    text, x, y = report["keys"]
    assert (x["shape"], x["dtype"], x["chunks"], x["compression"], x["nbytes"]) == (
        [4000, 8],
        "float32",
        [100, 2],
        "gzip",
        128_000,
    )
    assert x["auto_grain"] == H5Dataset(layouts, "x", grain_size="auto").grain_size == 100
    assert "easyloader convert" in x["advice"][0]
    assert (y["direct"], y["advice"], text["direct"]) == (True, [], False)
    shown = run("inspect", layouts).stdout
    assert r"[red]\x1b[2J: not direct: it holds variable-length" in shown
    assert "\x1b" not in shown


def test_inspect_fits_a_pipe_into_80_columns(path):
    key = "a_long_name/" * 9 + "x"
    write_h5(path, {"compression": "gzip"}, **{key: np.ones((9, 9))})
    _, *lines = run("inspect", path, env=os.environ | {"COLUMNS": ""}).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert "9x9" in lines[2]


def test_sizes_are_never_in_exponent_form():
    assert [size_text(count) for count in (999, 999_600, 1_230_000)] == ["999 B", "1 MB", "1.23 MB"]


def test_keys_reach_a_pipe_that_lacks_their_characters(path):
    done = run("inspect", write_h5(path, 猫=[1]), env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert r"\u732b" in done.stdout


def test_inspect_summarises_records_without_torch(path):
    with h5py.File(path, "w") as file:
        for number in range(500):
            file[f"r{number}/x"] = np.arange(3)
        file["big"] = file["config/rates"] = np.arange(9)
    shapes = {key["key"]: key["shape"] for key in inspect_h5(path)["keys"]}
    assert shapes == {"r*/x": [500, 3], "big": [9], "config/rates": [9]}
    code = """
        import sys, easyloader.cli
        easyloader.inspect_h5(sys.argv[1])
        print({"torch", "pandas"} & set(sys.modules))
    """
    assert run_python(code, path) == "set()"


@pytest.mark.parametrize("path", real_files("hdf5"))
def test_inspect_reads_real_files(path):
    assert json.loads(json.dumps(inspect_h5(path)))["keys"]


def test_bench_sweeps_plots_and_never_recommends_poor_mixing(layouts, tmp_path):
    pytest.importorskip("matplotlib")
    options = [
        "--key",
        "x",
        "--label",
        "y",
        "--batch-size",
        50,
        "--grain-sizes",
        "1,400,auto",
        "--seconds",
        1,
    ]
    result = json.loads(
        run("bench", layouts, *options, "--plot", tmp_path / "a.png", "--cold", "--json").stdout
    )
    mixing = {one["grain_size"]: one["mixing"] for one in result["results"]}
    assert mixing[400] == 0
    assert min(mixing[1], mixing["auto"]) > 0.97
    assert result["recommended"] in (1, "auto")
    assert all(one["rows_per_s"] > 0 for one in result["results"])
    assert result["cold"] or "cannot be dropped" in result["notes"][0]
    with Image.open(tmp_path / "a.png") as image:
        assert image.width > 500
    assert "recommended: grain_size=" in run("bench", layouts, "--seconds", 0.5).stdout


def test_bench_takes_records_and_says_when_it_cannot_be_cold(path, monkeypatch):
    with h5py.File(path, "w") as file:
        for number in range(20):
            file[f"set/r{number}/x"] = np.arange(number)
    monkeypatch.delattr(os, "posix_fadvise", raising=False)
    result = bench_h5(path, "set/*/x", grain_sizes=[1], cold=True, seconds=0.2)
    assert (result["rows"], result["cold"]) == (20, False)
    assert "cannot be dropped" in result["notes"][0]


def test_bench_stages_a_url_with_workers_and_ends_with_a_line_that_runs(layouts, tmp_path):
    pytest.importorskip("aiohttp")
    options = ["--key=x", "--grain-sizes=auto", "--seconds=0.2", "--batch-size=500", "--workers=1"]
    with serving(tmp_path) as server:
        url = server.url(layouts.name) + "?sig=s1gnature"
        shown = run("bench", url, *options, "--cache-dir", tmp_path / "cache").stdout
        scope = {}
        exec(shown.splitlines()[-1], scope)
        assert sum(len(x) for (x,) in scope["loader"]) == 4000
    assert re.search(r"1 workers.* of [3-5] trials", shown)
    assert re.search(r"grain_size=1, cache_dir[ |]+[\d,]+[ |]+[\d,]+ to [\d,]+", shown)
    assert re.search(r"staging in cache_dir took .* (pays|gains little)", shown)
    assert "s1gnature" not in shown


@pytest.mark.parametrize(
    ("rates", "expected"),
    [((90, 100, 100), (1, False)), ((5, 90, 100), ("auto", False)), ((5, 50, 100), (1, True))],
)
def test_bench_recommends_staging_only_where_it_pays(rates, expected):
    settings = [(1, False), ("auto", False), (1, True), (64, False)]
    best = recommend(
        [
            {"grain_size": grain, "staged": staged, "rows_per_s": rate, "mixing": None}
            for (grain, staged), rate in zip(settings, (*rates, 1000), strict=True)
        ]
    )
    assert (best["grain_size"], best["staged"]) == expected


def test_bench_repeats_however_little_time_it_has(path, tmp_path):
    write_h5(path, x=np.arange(100))
    result = bench_h5(path, grain_sizes=[1], seconds=0.001, cache_dir=tmp_path / "cache")
    assert result["trials"] == 3
    assert all(one["lowest"] <= one["rows_per_s"] <= one["highest"] for one in result["results"])
    assert "nothing to keep" in result["notes"][0]


def test_inspect_takes_a_url(layouts, tmp_path):
    pytest.importorskip("aiohttp")
    with serving(tmp_path) as server:
        report = json.loads(run("inspect", server.url(layouts.name) + "?sig=1", "--json").stdout)
    local = inspect_h5(layouts)
    assert (report["path"], report["size"]) == (server.url(layouts.name), local["size"])
    assert [key["shape"] for key in report["keys"]] == [key["shape"] for key in local["keys"]]


@pytest.mark.parametrize("role", ["source", "destination"])
def test_convert_refuses_a_url_without_repeating_it(table, path, role):
    pytest.importorskip("aiohttp")
    with serving(table.parent) as server:
        url = server.url(table.name).replace("://", "://ann:SECRET@") + "?token=SECRET"
        done = run("convert", *((url, path) if role == "source" else (table, url)))
    assert done.returncode == 1
    assert "SECRET" not in done.stdout + done.stderr
    assert f"convert takes only local files, but the {role} is a URL" in done.stderr


def test_inspect_advises_converting_a_local_copy_of_a_url(path):
    pytest.importorskip("aiohttp")
    write_h5(path, {"chunks": (4, 1), "compression": "gzip"}, x=np.ones((4, 4)))
    with serving(path.parent) as server:
        (remote,) = inspect_h5(server.url(path.name))["keys"][0]["advice"]
    assert "download it and repack the local copy" in remote
    assert "download" not in inspect_h5(path)["keys"][0]["advice"][0]
