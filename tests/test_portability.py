"""The library runs without the calls that Windows or macOS lack, and keeps them in one module."""

import re

import pytest

from tests.support import ROOT, run_python

MACOS_LACKS = ["fdatasync", "posix_fadvise", "posix_fallocate", "preadv", "sched_getaffinity"]
WINDOWS_LACKS = [
    *MACOS_LACKS, "O_NOFOLLOW", "geteuid", "major", "pread", "pwrite", "register_at_fork",
    "sysconf",
]  # fmt: skip

PROGRAM = """
    import os, signal, sys
    import h5py, numpy as np, pandas, torch, typer, rich.console  # They know which system this is.

    folder, system, *calls = sys.argv[1:]
    for name in calls:
        vars(os).pop(name, None)
    if system == "Windows":
        sys.modules["fcntl"] = sys.modules["resource"] = None
        for name in ("SIGHUP", "SIGURG"):
            vars(signal).pop(name, None)
    elif os.name == "posix":
        import fcntl, resource
        for module, name in (fcntl, "F_SETLEASE"), (fcntl, "F_SETSIG"), (resource, "RUSAGE_THREAD"):
            vars(module).pop(name, None)

    import easyloader, easyloader.cli
    from easyloader import aligned

    os.chdir(folder)
    x = np.random.default_rng(0).random((3000, 100))
    with aligned.File("plain.h5", "w") as file:
        file.register(x[:1000], "central", length=3000)
        file.append(x[1000:], "central")
    easyloader.convert_to_h5("plain.h5", "packed.h5", compression="gzip")
    for path, cache_dir in ("plain.h5", None), ("packed.h5", None), *[("packed.h5", "cache")] * 2:
        options = dict(batch_size=64, shuffle=True, cache_dir=cache_dir)
        loader = easyloader.H5DataLoader(path, "central", **options)
        assert np.array_equal(torch.cat(list(loader)), x[loader.ids])
    sys.argv[1:] = "bench packed.h5 --cold --seconds 0.1 --grain-sizes 1".split()
    easyloader.cli.main()
"""


@pytest.mark.parametrize(
    ("system", "calls"),
    [("Windows", WINDOWS_LACKS), ("macOS", MACOS_LACKS)],
    ids=["Windows", "macOS"],
)
def test_without_the_calls_that_a_system_lacks(tmp_path, system, calls):
    assert "cannot be dropped" in run_python(PROGRAM, tmp_path, system, *calls)


def test_only_one_module_makes_them():
    calls = "|".join([*WINDOWS_LACKS, "fork", "getuid", "statvfs", "uname"])
    modules = "fcntl|msvcrt|pty|pwd|resource|termios"
    unportable = re.compile(
        rf"\bos\.({calls})\b|^\s*(import|from) ({modules})\b|signal\.SIG(?!INT|TERM|_)",
        re.MULTILINE,
    )
    files = set((ROOT / "easyloader").rglob("*.py")) - {ROOT / "easyloader" / "system.py"}
    assert [file for file in files if unportable.search(file.read_text("utf-8"))] == []
