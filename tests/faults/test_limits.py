"""Input past a stated limit is refused by a process that may take no more than a gigabyte."""

import gzip
import io
import json
import resource
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from support import headwater, row

MIB = 2**20
ROW = json.dumps(row()).encode() + b"\n"


def parquet(prompts, **more):
    count = len(prompts)
    sides = {name: pa.repeat("x", count) for name in ("chosen", "rejected")}
    table = pa.table({"prompt": prompts, **sides, **more})
    pq.write_table(table, file := io.BytesIO(), compression="zstd", store_schema=False)
    return file.getvalue()


def workbook():
    openpyxl.Workbook().save(file := io.BytesIO())
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 80 * MIB)
    return file.getvalue()


def repeated(text, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, count), [text])


# Members of a gzip or zstd file follow one another, so a few megabytes here unpack to gigabytes.
CASES = {
    "line.jsonl": (lambda: ROW + b'{"prompt": "' + b"x" * 17 * MIB, "line 2 is longer than"),
    "cell.csv": (lambda: b"prompt,chosen,rejected\n" + b"x" * 17 * MIB, "line 2 is longer than"),
    "deep.json": (lambda: b"[" * 5 * MIB, "nested too deeply"),
    "blank.jsonl.gz": (lambda: gzip.compress(b"\n" * MIB) * 5000, "200 times its size"),
    "copies.jsonl.gz": (lambda: gzip.compress(ROW * 20_000) * 5000, "200 times its size"),
    "spaces.json.zst": (lambda: zstandard.compress(b" " * MIB) * 50_000, "200 times its size"),
    "copies.parquet": (lambda: parquet(repeated("x" * MIB, 5000)), "200 times its size"),
    "value.parquet": (lambda: parquet(["x" * 17 * MIB]), "row 1 is longer than"),
    "strings.xlsx": (workbook, "200 times its size"),
}


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))  # against a hang, and no measure of speed


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_memory_cap(name, tmp_path):
    make, message = CASES[name]
    (tmp_path / name).write_bytes(make())
    done = headwater("preview", tmp_path / name, "--all", preexec_fn=capped)
    assert (done.returncode, message in done.stderr, name in done.stderr) == (2, True, True), (
        done.stderr
    )


def test_a_deeply_nested_line_costs_only_itself(tmp_path):
    (path := tmp_path / "deep.jsonl").write_bytes(ROW + b'{"a":' * MIB + b"\n" + ROW)
    done = headwater("preview", path, "--all", preexec_fn=capped)
    assert (done.returncode, "too_deeply_nested" in done.stdout + done.stderr) == (0, True)
