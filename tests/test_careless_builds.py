"""The command, as a careless build uses it."""

import os
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from service.cli import main
from service.client import Client, ClientError
from tests.calls import endless_model, unique_model
from tests.graphs import assert_same_results
from tests.servers import GRAPHOPT, wait_until


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch, wasteful):
    monkeypatch.chdir(tmp_path)
    Path("a.tflite").write_bytes(wasteful)


def into_a_closed_pipe(line):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:  # noqa: PTH123
        return subprocess.run([*GRAPHOPT, *line.split()], stdout=pipe, stderr=pipe).returncode


def test_a_closed_pipe_changes_neither_the_work_nor_the_exit_code():
    Path("large.tflite").write_bytes(unique_model(1, 64))
    Path("c.tflite").write_bytes(unique_model(2))
    assert into_a_closed_pipe("optimize a.tflite large.tflite c.tflite -o out/ --max-size 5KB --report r.md") == 4
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.tflite", "c.tflite"]
    assert "c.tflite for cpu" in Path("r.md").read_text()
    assert into_a_closed_pipe("diff a.tflite c.tflite --exit-code") == 1


@pytest.mark.parametrize(
    "flags",
    [
        "-o b --report a.tflite",
        "-o b --report ./b",
        "-o b --report link",
        "-o out/ --report out/a.tflite",
        "-o s.npy --samples s.npy",
        "-o b --report r.json --recipe r.json",
        "-o a.tflite --format mlir",
    ],
)
def test_no_file_of_the_request_is_written_over_by_another(flags, wasteful, capsys):
    Path("link").symlink_to("a.tflite")
    assert main(["optimize", "a.tflite", *flags.split()]) == 2
    assert "would replace" in capsys.readouterr().err
    assert Path("a.tflite").read_bytes() == wasteful


@pytest.mark.parametrize(
    "flags",
    [
        "m.onnx -o m.onnx",
        "m.onnx -o m.onnx.data",
        "m.onnx -o b --report m.onnx.data",
        "a.tflite m.onnx -o out/",
        "named.tflite -o .",
    ],
)
def test_no_source_is_replaced_by_what_was_made_from_it(flags, capsys):
    Path("m.onnx").write_bytes(source := b"\x08\x0a\x12\x07pytorch\n\x08location\x12\x0bm.onnx.data")
    Path("named.tflite").write_bytes(source)
    Path("m.onnx.data").write_bytes(b"weights")
    Path("out").mkdir()
    Path("out/m.tflite").symlink_to("../a.tflite")
    assert main(["optimize", *flags.split()]) == 2
    assert "would replace" in capsys.readouterr().err
    assert (Path("m.onnx").read_bytes(), Path("m.onnx.data").read_bytes()) == (source, b"weights")


def test_a_tflite_may_be_replaced_by_its_own_result(wasteful):
    assert main(["optimize", "a.tflite", "-o", "."]) == 0
    assert Path("a.tflite").read_bytes() != wasteful
    assert_same_results(wasteful, Path("a.tflite").read_bytes())


def test_the_client_spares_a_source_too(embedded, wasteful):
    Path("m.onnx").write_bytes(b"source")
    with Client(embedded.api.url) as client:
        with pytest.raises(ClientError, match="would replace the model"):
            client.optimize("m.onnx", "./m.onnx")
        assert client.optimize("a.tflite", "a.tflite").model.bytes == Path("a.tflite").stat().st_size


def test_a_fifo_a_device_and_a_link_are_written_through(wasteful):
    os.mkfifo("fifo")
    with ThreadPoolExecutor() as threads:
        read = threads.submit(Path("fifo").read_bytes)
        assert subprocess.run([*GRAPHOPT, "optimize", "a.tflite", "-o", "fifo", "-q"]).returncode == 0
    assert_same_results(wasteful, read.result())
    assert stat.S_ISFIFO(Path("fifo").stat().st_mode)
    Path("link").symlink_to("real")
    assert main(["optimize", "a.tflite", "-o", "link"]) == 0
    assert (Path("link").is_symlink(), Path("real").read_bytes()) == (True, read.result())


def test_a_model_may_come_from_a_pipe_and_go_to_one(wasteful):
    ran = subprocess.run(
        [*GRAPHOPT, "optimize", "/dev/stdin", "-o", "/dev/stdout"], input=wasteful, capture_output=True, timeout=60
    )
    assert b"Every rewrite was checked" in ran.stderr
    assert main(["optimize", "a.tflite", "-o", "b"]) == 0
    assert ran.stdout == Path("b").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(number):
    Path("a.tflite").write_bytes(endless_model())
    with subprocess.Popen([*GRAPHOPT, "optimize", "a.tflite", "-o", "out/b.tflite"]) as process:
        wait_until(lambda: list(Path().glob("out/.*/.*/*")), FileNotFoundError)
        process.send_signal(number)
    assert (process.returncode, list(Path("out").iterdir())) == (-number, [])


@pytest.mark.parametrize("report", ["r.md", "r.html", "r.json"])
def test_names_that_are_not_utf_8_are_checked_like_any_other(report, capsys):
    (folder := Path(os.fsdecode(b"caf\xe9"))).mkdir()
    model = Path("a.tflite").rename(folder / os.fsdecode(b"mod\xe8le.tflite"))
    assert main(["optimize", str(model), "-o", str(folder / "out"), "--report", report, "--require", "verified"]) == 0
    assert "fuse_activation" in Path(report).read_text("utf-8")
    assert sorted(folder.iterdir()) == [model, folder / "out"]


@pytest.mark.parametrize("name", ["model.h", "model.CC", "model.hpp"])
def test_a_c_suffix_of_any_kind_gives_a_c_array(name):
    assert main(["optimize", "a.tflite", "-o", name]) == 0
    assert "g_model_data[] = {" in Path(name).read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shape 2x6x6x3 --shape mask:1x4", "'mask'"),
        ("--npu ethos-u85-256", "target=ethos-u"),
        ("--npu ethos-u55-256", "target=ethos-u"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(flags, cause, capsys):
    assert main(["optimize", "a.tflite", "-o", "b", *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_npy_samples_and_values_in_capitals_work(capsys):
    np.save("samples.npy", np.random.default_rng(0).random((3, 6, 6, 3)))
    flags = (
        "--samples samples.npy --target CPU --require Verified --disable Layout --shape image:1X6X6X3 --runtime KEEP"
    )
    assert main(["optimize", "a.tflite", "-o", "b", "--report", "r.json", *flags.split()]) == 0
    assert "the caller's samples (3)" in Path("r.json").read_text()
    assert main(["inspect", "a.tflite", "--format", "JSON"]) == 0
