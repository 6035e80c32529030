import os
import stat
from pathlib import Path

import pytest

from compliance.errors import UsageError
from compliance.project import files
from compliance.writers import outputs


def listing():
    return sorted(str(path) for path in Path().rglob("*") if path.name != ".git")


def test_every_format_is_written_as_printable_utf8(hostile):
    paths = {name: Path("new/folder", name) for name in outputs.FORMATS}
    outputs.write(hostile, paths)
    assert sorted(os.listdir("new/folder")) == sorted(outputs.FORMATS)
    for path in paths.values():
        content = path.read_bytes().decode()
        assert "alert(1)" in content
        assert content.replace("\n", "").isprintable()


def test_the_early_test_creates_only_folders():
    Path("old.json").write_text("kept")
    outputs.ensure_writable({"json": Path("old.json"), "html": Path("out/new.html")})
    assert listing() == ["old.json", "out"]
    assert Path("old.json").read_text() == "kept"


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ({"json": "."}, "json report to .: it is a folder"),
        ({"html": "file/a.html"}, "file is not a folder"),
        ({"html": "file/deep/a.html"}, "Not a directory"),
        ({"html": "x" * 300}, "too long"),
        ({"html": "new/" + "x" * 300}, "too long"),
        ({"json": "a", "html": "sub/../a"}, "json and html reports would both be written"),
    ],
)
def test_an_unwritable_path_is_refused(paths, cause):
    Path("file").touch()
    with pytest.raises(UsageError, match=cause):
        outputs.ensure_writable({name: Path(path) for name, path in paths.items()})


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
@pytest.mark.parametrize("path", ["locked/report.json", "locked.json"])
def test_missing_permission_is_refused(path):
    Path("locked").mkdir(mode=0o500)
    Path("locked.json").touch(mode=0o400)
    with pytest.raises(UsageError, match=r"Permission denied|read-only"):
        outputs.ensure_writable({"json": Path(path)})


def test_one_failure_does_not_cost_the_other_reports(every_status):
    Path("file").touch()
    (problem,) = outputs.write(every_status, {"json": Path("file/a"), "junit": Path("a.xml")})
    assert "cannot write the json report" in problem
    assert listing() == ["a.xml", "file"]


def test_a_full_disk_keeps_the_old_file(monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    Path("a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write_atomically("a", "new")
    assert (listing(), Path("a").read_text()) == (["a"], "old")


def test_links_permissions_and_newlines_are_kept():
    Path("real").touch(mode=0o600)
    Path("link").symlink_to("real")
    files.write_atomically("link", "é\r\n")
    assert Path("link").is_symlink()
    assert Path("real").read_bytes() == "é\r\n".encode()
    assert stat.S_IMODE(Path("real").stat().st_mode) == 0o600


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        outputs.ensure_writable({"json": Path("pipe")})
        files.write_atomically("pipe", "text")
        assert reader.read() == b"text"
    assert Path("pipe").is_fifo()
