"""The marts and the audit pack of a project with a hostile source name and a past erasure."""

import json
import shutil
import subprocess
from collections import Counter
from datetime import date
from html.parser import HTMLParser
from types import SimpleNamespace

import jsonschema
import mlcroissant
import pytest
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from markdown_it import MarkdownIt

from forensics import files_holding
from headwater.orchestration import HeadwaterError, InputError, Project
from support import (
    configure,
    feedback,
    headwater,
    listening,
    read_lines,
    row,
    shared_data,
    write_lines,
)

HOSTILE = "<script>alert('a.b:c')</script> | *{{ 7 * 7 }}*"


@pytest.fixture(scope="module")
def audited(new_project):
    project = new_project(feedback(120))
    extra = [
        row("Mail zqxdana@example.com?", "Gladly.", "No.", who="zqxdana"),
        row("Empty?", "", "No.", who="zqxdana"),
        *[row("Twice?", "Gladly, twice.", "No.", who="zqxdana")] * 2,
        *(row(f"Leaving {n}?", "Gladly.", "No.", who="leaver") for n in range(20)),
        "{broken",
    ]
    path = write_lines(project.folder / "extra.jsonl", extra)
    project.add(path, name=HOSTILE, subject_field="who", licence="=1+1", origin="users")
    configure(
        project, {"declarations.controller": "<b>Example</b> Ltd", "checks.min_test_pairs": 10}
    )
    configure(project, {"checks.max_unreadable_share": 0.5}).run("raw")
    project.erase(subject="leaver", received=date(2020, 1, 1))
    project.run()
    for name in ("out.jsonl", "out.csv", "out.parquet"):
        project.export("relabelled", project.folder / name)
    project.open_request(subject="nobody")
    with listening() as (url, posts):
        result = project.audit(project.folder / "pack", send=url)
    return SimpleNamespace(project=project, pack=project.folder / "pack", result=result, sent=posts)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_each_row_has_one_fate(audited):
    fates = audited.project.sql("from row_fates")
    assert len(fates) == 120 + 25
    assert Counter(
        (record["fate"], record["reason"])
        for record in fates
        if record["source"] == HOSTILE and record["fate"] not in ("trained", "held_out")
    ) == {
        ("dropped", "empty_reply"): 1,
        ("merged", "exact_duplicate"): 1,
        ("set_aside", "invalid_json"): 1,
        ("erased", audited.project.requests()[0]["id"]): 20,
    }
    splits = {
        record["id"]: record["split"] for record in read_lines(audited.project.folder / "out.jsonl")
    }
    used = {"trained": "train", "held_out": "test"}
    assert {
        record["id"]: used[record["fate"]] for record in fates if record["fate"] in used
    } == splits
    assert [record["line"] for record in fates if record["changes"]] == [1]


def test_the_marts_agree_with_a_trace_and_know_the_deadlines(audited):
    project = audited.project
    sources = project.sql(
        "select source, rows, licence from model_sources where name = 'tiny-reward'"
    )
    assert sources == [
        {"source": s["name"], "rows": s["rows"], "licence": s["licence"] or "not declared"}
        for s in project.trace(model="tiny-reward@champion")["sources"]
    ]
    assert project.sql("select state, rows, days_left, is_late from erasures") == [
        {"state": "erased", "rows": 20, "days_left": None, "is_late": True},
        {"state": "open", "rows": 0, "days_left": 30, "is_late": False},
    ]
    for refused in ("drop table funnel", "from 'extra.jsonl'", "selec 1"):
        with pytest.raises(InputError, match="lists the tables"):
            project.sql(refused)


@pytest.mark.parametrize("text", ["zqxdana", "gladly", "question 1", "leaver", "person-3"])
def test_neither_pack_nor_marts_hold_text_or_people(audited, text):
    assert files_holding(audited.pack, text) == []
    assert "lineage.duckdb" not in files_holding(audited.project.folder / ".headwater", text)


def test_the_pack_holds_no_pseudonym(audited):
    [pseudonym] = audited.project.trace(subject="leaver")["pseudonyms"]
    assert files_holding(audited.pack, pseudonym) == []


def test_only_its_owner_reads_the_pack(audited):
    modes = {path.stat().st_mode & 0o777 for path in [audited.pack, *audited.pack.rglob("*")]}
    assert modes == {0o600, 0o700}


def test_a_hostile_name_stays_text_everywhere(audited):
    markdown = MarkdownIt("commonmark").enable("table")
    pages = [Page((audited.pack / "index.html").read_text())]
    pages += [Page(markdown.render(path.read_text())) for path in audited.pack.glob("*.md")]
    assert len(pages) == 6
    for page in pages:
        assert page.tags.isdisjoint({"script", "b"})
        assert any(HOSTILE in text for text in page.texts)
        assert "not declared" in page.texts
    assert "'=1+1" in (audited.pack / "tables" / "model_sources.csv").read_text()
    assert all(link[0] == "#" or (audited.pack / link).is_file() for link in pages[0].links)
    assert pages[0].texts.count("not run") == 17


def test_the_bom_is_valid_and_every_reference_resolves(audited):
    text = (audited.pack / "bom.cdx.json").read_text()
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    bom = json.loads(text)
    components = {node["bom-ref"]: node for node in bom["components"]}
    assert {ref for node in bom["dependencies"] for ref in node["dependsOn"]} < set(components)
    policy = components[f"policy:{audited.project.show('policy')['version']}"]
    [dataset] = policy["modelCard"]["modelParameters"]["datasets"]
    assert dataset["ref"] == f"relabelled:{audited.project.show('relabelled')['version']}"


def test_lineage_events_are_sent_as_written(audited):
    events = read_lines(audited.pack / "openlineage.jsonl")
    assert audited.sent == [("/api/v1/lineage", event) for event in events]
    [done] = [e for e in events if (e["job"]["name"], e["eventType"]) == ("policy", "COMPLETE")]
    version = done["outputs"][0]["facets"]["version"]["datasetVersion"]
    assert version == audited.project.show("policy")["version"]


def test_lineage_events_are_valid(audited):
    schema = json.loads(shared_data("schemas/OpenLineage.json").read_text())
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    events = read_lines(audited.pack / "openlineage.jsonl")
    assert [error.message for event in events for error in validator.iter_errors(event)] == []
    assert not validator.is_valid(events[0] | {"run": {}, "eventTime": "soon"})


def test_croissant_s_own_reader_loads_each_export(audited):
    ids = [record["id"] for record in read_lines(audited.project.folder / "out.jsonl")]
    described = sorted((audited.pack / "croissant").iterdir())
    assert len(described) == 3
    for path in described:
        beside = shutil.copy(path, audited.project.folder)
        records = mlcroissant.Dataset(beside).records("rows")
        assert [record["rows/id"].decode() for record in records] == ids


def test_the_pack_is_verified_elsewhere_and_any_change_shows(audited, tmp_path):
    pack = shutil.copytree(audited.pack, tmp_path / "pack")
    key = ["--public-key", audited.result["public_key"]]
    assert headwater("verify", "--pack", "pack", *key, cwd=tmp_path).returncode == 0
    subprocess.run(
        [shutil.which("sha256sum") or "shasum", "-c", "SHA256SUMS"], cwd=pack, check=True
    )
    assert not Project(tmp_path).verify(pack=pack, public_key="00" * 32)["ok"]
    (pack / "index.html").write_text("All is well.")
    (pack / "bom.cdx.json").rename(pack / "other.json")
    assert Project(tmp_path).verify(pack=pack)["problems"] == [
        "bom.cdx.json is missing.",
        "index.html was changed.",
        "other.json was added to the pack.",
    ]
    with pytest.raises(InputError, match="neither empty nor an unchanged pack"):
        audited.project.audit(pack)


def test_a_refusing_lineage_server_costs_nothing(audited, tmp_path):
    pack = shutil.copytree(audited.pack, tmp_path / "pack")
    with listening(401) as (url, _), pytest.raises(HeadwaterError, match="status 401"):
        audited.project.audit(pack, send=url)
    assert audited.project.verify(pack=pack)["ok"]
