"""Nothing is lost, nothing in a file is run, and oversized input is refused in little memory."""

import gc
import gzip
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch

import mcdl
from mcdl.errors import InputError
from mcdl.io import delimited, formats
from mcdl.io.files import check_paths
from mcdl.io.text import write_csv

resource = pytest.importorskip("resource")
FRAME = pd.DataFrame({"row": range(50_000), "prediction": 0.5})


def python(code, *args):
    return subprocess.run([sys.executable, "-c", code, *map(str, args)], capture_output=True, text=True)


@pytest.fixture(scope="module")
def model():
    return mcdl.fit("bias", mcdl.PartialMatrix.from_dense(torch.arange(3000.0).view(60, 50)))


@pytest.fixture
def checkpoint(model, tmp_path):
    model.save(tmp_path / "m.ckpt")
    return tmp_path / "m.ckpt"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_in_mid_write_leaves_the_old_file(tmp_path, number):
    (out := tmp_path / "out.csv").write_text("old")
    code = """if True:
        import os, sys, time, pandas, mcdl.io.text, mcdl.cli.own_data
        def frames():
            yield pandas.DataFrame({"a": range(100_000)})
            os.kill(os.getpid(), int(sys.argv[2]))
            time.sleep(60)
        with mcdl.cli.stoppable():
            mcdl.io.text.write_csv(frames(), sys.argv[1])"""
    assert python(code, out, int(number)).returncode in (-number, 128 + number)
    assert out.read_text() == "old"
    assert [path.stat().st_size > 0 for path in tmp_path.glob(".*")] == ([True] if number == signal.SIGKILL else [])


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.xlsx", "m.ckpt"])
def test_a_full_disk_leaves_the_old_file_and_no_scratch(tmp_path, model, name):
    from mcdl.io.writer import write

    (out := tmp_path / name).write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))  # a write past this fails, as on a full disk
    try:
        with pytest.raises(OSError, match=f"too large.*/{name}"):
            model.save(out) if name == "m.ckpt" else write([FRAME], out)
        gc.collect()  # a writer that is left open prints a traceback now
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "old"


def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path):
    (private := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    write_csv(FRAME[:1], link)
    assert link.is_symlink() and private.stat().st_mode & 0o777 == 0o600
    assert private.read_text() == "row,prediction\n0,0.5\n"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_csv(FRAME[:1], pipe)
    assert os.read(reader, 99) == b"row,prediction\n0,0.5\n" and pipe.is_fifo()
    os.close(reader)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_under_another_name_is_no_output(tmp_path, link):
    (source := tmp_path / "in.csv").touch()
    link(tmp_path / "out.csv", source)
    with pytest.raises(InputError, match="also reads"):
        check_paths([source], [tmp_path / "out.csv"])


@pytest.mark.parametrize("command", ["complete", "recommend", "impute"])
def test_a_mistyped_path_is_answered_before_any_slow_import(command, tmp_path):
    code = "import sys, mcdl.cli; print(mcdl.cli.main(sys.argv[1:]), {'torch', 'pandas', 'numpy'} & {*sys.modules})"
    done = python(code, command, tmp_path / "absent.csv", "--out", tmp_path / "out.csv")
    assert done.stdout == "1 set()\n" and "absent.csv: no such file" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_oversized_files_are_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "lines.gz").write_bytes(gzip.compress(b"1,1,1\n" * 2**20) * 1000)  # 6 GB
    (tmp_path / "line.gz").write_bytes(gzip.compress(b"x" * 2**23) * 1000)
    (tmp_path / "wide.csv").write_bytes(b"1," * 2**22)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(formats.MAX_BYTES + 1)
    (tmp_path / "tall.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2000000000 2 1\n1 1 1\n")
    code = """if True:
        import resource, sys, scipy.io, mcdl.io.reader
        cap = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 2**28
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for path in sys.argv[1:]:
            try:
                mcdl.io.reader.read_entries(path)
            except mcdl.InputError as error:
                print(error)"""
    expected = {"line.gz": "16 MiB", "wide.csv": "200,000 columns", "huge.csv": "4 GiB", "tall.mtx": "beyond the limit"}
    expected["lines.gz"] = "200 times its packed size"
    done = python(code, *(tmp_path / name for name in expected))
    lines = done.stdout.splitlines()
    assert len(lines) == len(expected), done.stderr
    assert all(message in line for message, line in zip(expected.values(), lines, strict=True)), lines


@pytest.mark.parametrize("name", ["in.xlsx", "in.parquet", "in.zip"])
def test_every_packed_format_obeys_the_limit(tmp_path, monkeypatch, name):
    frame = pd.DataFrame({"row": ["x" * 100] * 1000, "col": 1, "value": 1})
    {"in.xlsx": frame.to_excel, "in.parquet": frame.to_parquet, "in.zip": frame.to_csv}[name](tmp_path / name)
    assert len(formats.load(tmp_path / name)) >= 1000
    monkeypatch.setattr(formats, "MAX_BYTES", 50_000)
    assert (tmp_path / name).stat().st_size < 50_000
    with pytest.raises(InputError, match="larger than the limit"):
        formats.load(tmp_path / name)


def test_a_long_line_below_the_limit_is_read(tmp_path):
    (tmp_path / "in.csv").write_text("user,item,rating,review\nu,a,1," + "word " * (delimited.MAX_LINE // 50))
    assert len(formats.load(tmp_path / "in.csv")) == 2


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_code_in_a_checkpoint_runs(checkpoint, tmp_path):
    torch.save(torch.load(checkpoint) | {"extra": Touch(tmp_path / "ran")}, checkpoint)
    with pytest.raises(InputError, match="not an mcdl checkpoint"):
        mcdl.load(checkpoint)
    assert not (tmp_path / "ran").exists()


def test_a_module_that_a_checkpoint_names_is_imported_only_if_allowed(checkpoint, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "their_models.py").write_text("import mcdl\nclass Theirs(mcdl.models.Bias): pass\n")
    contents = torch.load(checkpoint)
    contents["mcdl"]["model"]["class_path"] = "their_models.Theirs"
    torch.save(contents, checkpoint)
    with pytest.raises(InputError, match="not part of mcdl"):
        mcdl.load(checkpoint)
    assert "their_models" not in sys.modules
    assert type(mcdl.load(checkpoint, allow_import=True)).__name__ == "Theirs"


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_checkpoint(checkpoint, share):
    checkpoint.write_bytes(checkpoint.read_bytes()[: int(share * checkpoint.stat().st_size)])
    with pytest.raises(InputError, match="cut short"):
        mcdl.load(checkpoint)


def test_one_changed_byte_in_a_tensor_is_noticed(checkpoint):
    largest = max(zipfile.ZipFile(checkpoint).infolist(), key=lambda member: member.file_size)
    data = bytearray(checkpoint.read_bytes())
    data[largest.header_offset + largest.file_size // 2] ^= 1
    checkpoint.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        mcdl.load(checkpoint)


def test_a_newer_checkpoint(checkpoint):
    contents = torch.load(checkpoint)
    contents["mcdl"]["format"] += 1
    torch.save(contents, checkpoint)
    with pytest.raises(InputError, match="upgrade mcdl"):
        mcdl.load(checkpoint)


@pytest.mark.parametrize("part", ["rows", "cols", "values"])
def test_a_checkpoint_whose_entries_do_not_fit_its_labels(checkpoint, part):
    contents = torch.load(checkpoint)
    matrix = contents["mcdl"]["matrix"]
    matrix[part] = matrix[part][1:] if part == "values" else matrix[part] + 10**6
    torch.save(contents, checkpoint)
    with pytest.raises(InputError, match="entries do not fit"):
        mcdl.load(checkpoint)
