"""The same rows, saved in every way that people save them."""

import csv
import gzip
import hashlib
import io
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import openpyxl
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from headwater.errors import InputError
from headwater.orchestration import Project
from support import headwater, ingest

HEADER = ["prompt", "chosen", "rejected", "user_id"]
TABLE = [
    ["Café; or “tea”, then?", 'Say "yes"\nor no', "null", "007"],
    ["Version?", "3.10", "NA", "8"],
]
OBJECTS = [dict(zip(HEADER, cells, strict=True)) for cells in TABLE]


def delimited(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    document = openpyxl.Workbook()
    document.active.append(["Notes on this export"])
    for rows in sheets:
        sheet = document.create_sheet()
        for cells in rows:
            sheet.append(cells)
        sheet["D2"], sheet["B3"] = 7, 3.1
        sheet["D2"].number_format, sheet["B3"].number_format = "000", "0.00"
    document.save(file := io.BytesIO())
    return file.getvalue()


CSV, LINES = delimited([HEADER, *TABLE]), "\n".join(map(json.dumps, OBJECTS))
WINDOWS = delimited([HEADER, *TABLE], delimiter=";").replace("\nor", "\r\nor")
UNTIDY = [
    ["Feedback, week 12"],
    [],
    ["a", "b", "c", "d", "e"],
    [" Prompt", "CHOSEN ", "Rejected", "User ID"],
    TABLE[0],
    [""] * 4,
    TABLE[1],
]
SAVED = {
    "csv": CSV.encode(),
    "mark": CSV.encode("utf-8-sig"),
    "utf-16": delimited([HEADER, *TABLE], delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": CSV.encode("utf-16-le"),
    "utf-32": CSV.encode("utf-32"),
    "windows": WINDOWS.encode("utf-8-sig"),
    "sep line": ("sep=;\n" + delimited([HEADER, *TABLE], delimiter=";")).encode(),
    "untidy": delimited(UNTIDY).encode(),
    "joined": delimited([HEADER, TABLE[0], HEADER, TABLE[1]]).encode(),
    "excel": workbook([HEADER, *TABLE]),
    "lines": LINES.encode(),
    "bare number": LINES.replace('"3.10"', "3.10").encode(),
    "gzip": gzip.compress(CSV.encode()),
    "zstd": zstandard.compress(LINES.encode()),
    "list": json.dumps(OBJECTS).encode(),
    "indented": json.dumps(OBJECTS, indent=2).encode(),
    "wrapped": json.dumps({"count": 2, "data": OBJECTS}, indent=1).encode(),
    "by id": json.dumps(dict(enumerate(OBJECTS))).encode(),
    "end to end": "\n".join(json.dumps(row, indent=2) for row in OBJECTS).encode(),
}


def cells(path, **settings):
    records = list(Project().preview(path, settings=settings))
    return [[r[part][0]["content"] for part in HEADER[:3]] + r["authors"] for r in records]


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    (tmp_path / "export").write_bytes(SAVED[name])
    assert cells(tmp_path / "export") == TABLE


def test_a_legacy_code_page_is_refused_until_the_encoding_is_set(tmp_path):
    (path := tmp_path / "export.csv").write_bytes(WINDOWS.encode("cp1252"))
    with pytest.raises(InputError, match=r'not UTF-8.*encoding = "cp1252"'):
        cells(path)
    assert cells(path, encoding="cp1252") == TABLE


def test_a_damaged_line_of_utf_8_costs_only_itself(tmp_path):
    (tmp_path / "f.csv").write_bytes(CSV.encode() + b"Q,Caf\xc3,B,9\n")
    output = ingest(tmp_path / "f.csv")
    assert output.rows.height == 2
    assert output.decisions.select("line", "reason").rows() == [(5, "not_valid_text")]


def test_a_json_list_survives_nan_and_half_a_surrogate_pair(tmp_path):
    objects = [OBJECTS[0] | {"latency": float("nan")}, OBJECTS[1] | {"chosen": "\ud83d cut"}]
    (tmp_path / "f.json").write_text(json.dumps(objects))
    output = ingest(tmp_path / "f.json")
    assert output.rows.height == 1
    assert output.decisions.select("line", "reason").rows() == [(2, "not_valid_text")]


def test_a_json_list_is_streamed_across_buffers(tmp_path):
    objects = [OBJECTS[0] | {"chosen": "é" * (n * 997)} for n in range(1, 60)]
    (tmp_path / "big.json").write_text(json.dumps(objects))
    assert [row[1] for row in cells(tmp_path / "big.json")] == [row["chosen"] for row in objects]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'prompt,chosen,rejected\nQ,A,B\nQ,"A,B\nQ,A,B\n', "line 3 has a quotation mark"),
        (b"prompt,chosen,Chosen,rejected\nQ,A,B,C\n", "line 1 names a column twice"),
        (b"prompt,chosen,rejected\nQ,A," + "Привет".encode("cp1251"), "set the source's encoding"),
        (b'[\n{"prompt": "Q"},\n{"prompt" "Q"}]', "line 3 is not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (workbook([HEADER, *TABLE], [HEADER, *TABLE]), "Set the source's sheet"),
        (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
        (zstandard.compress(LINES.encode())[:-9], "unfinished compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_or_broken_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=message):
        cells(tmp_path / "f")


def test_a_row_with_too_many_cells_is_set_aside_by_its_line(tmp_path):
    (tmp_path / "f.csv").write_text('prompt,chosen,rejected\nQ,"two\nlines",B\nQ,Yes, really,No\n')
    assert ingest(tmp_path / "f.csv").decisions.select("line", "reason").rows() == [
        (4, "more_cells_than_columns")
    ]


@pytest.mark.parametrize("name", SAVED)
@given(st.integers(0, 5000), st.integers(0, 20), st.binary(max_size=20))
def test_no_bytes_crash_a_reader(tmp_path_factory, name, offset, cut, inserted):
    content, path = SAVED[name], tmp_path_factory.getbasetemp() / "damaged"
    offset %= len(content)
    tail = content[offset + cut :] if cut < 20 else b""
    path.write_bytes(content[:offset] + inserted + tail)
    with suppress(InputError):
        for result in Project().preview(path):
            assert ("problem" in result) != ("kind" in result)


class Hub(BaseHTTPRequestHandler):
    """A mock of as much of Hugging Face's API as a download needs."""

    COMMIT = "a" * 40
    FILES = (
        ("data/train.jsonl", SAVED["lines"]),
        ("data/test.csv", SAVED["csv"]),
        ("README.md", b"#"),
    )

    def do_GET(self):
        files = dict(self.FILES)
        listing = [
            {
                "type": "file",
                "path": p,
                "rfilename": p,
                "size": len(c),
                "oid": hashlib.sha1(c).hexdigest(),
            }
            for p, c in self.FILES
        ]
        about = {"id": "team/votes", "sha": self.COMMIT, "siblings": listing}
        body = files.get(self.path.partition(f"/resolve/{self.COMMIT}/")[2])
        body = body or json.dumps(listing if "/tree/" in self.path else about).encode()
        self.send_response(200 if "team/votes" in self.path else 404)
        self.send_header("X-Repo-Commit", self.COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.mark.slow
def test_a_data_set_is_read_by_name(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        preview = headwater("preview", "hf://datasets/team/votes/data/train*", "--json")
        absent = headwater("preview", "hf://datasets/team/absent")
        Project.init(tmp_path)
        headwater("-C", tmp_path, "add", "hf://datasets/team/votes", "--name", "votes")
        run = headwater("-C", tmp_path, "run", "raw", "--json")
        server.shutdown()
    assert [json.loads(line)["authors"] for line in preview.stdout.splitlines()] == [["007"], ["8"]]
    assert (absent.returncode, "could not be downloaded" in absent.stderr) == (2, True)
    assert json.loads(run.stdout)["assets"]["raw"]["rows"] == 2
    status = json.loads(headwater("-C", tmp_path, "status", "--json").stdout)
    assert status["assets"]["raw"]["state"] == "fresh"
