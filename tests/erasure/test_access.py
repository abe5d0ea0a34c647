"""An access request gets all that is stored about the person, and nothing about anyone else."""

from support import configure, read_lines, row

TERMS = {"purpose": "support", "legal_basis": "contract", "retention_days": 36500}


def access_file(project, subject):
    project.trace(subject=subject, export=(path := project.folder / "access.jsonl"))
    return path


def test_a_judge_gets_their_label_and_not_the_conversation(read):
    rows = [row("Aardvarks?", who="ann", judge="jo"), row("Bison?", who="bo", judge="kit")]
    project = read(rows, {"sources.desk.annotator_field": "judge"})
    path = access_file(project, "jo")
    [record] = read_lines(path)
    assert (record["roles"], record["given_label"]) == (["annotator"], 1)
    assert not any(word in path.read_text() for word in ("Aardvarks", "Good.", "Bison"))
    assert [export["path"] for export in project.trace(subject="jo")["exports"]] == [str(path)]


def test_somebody_who_replied_gets_their_own_messages_alone(read):
    def message(name, parent, role, text, who):
        tree = {"message_tree_id": "m1", "message_id": name, "parent_id": parent}
        return tree | {"role": role, "text": text, "who": who}

    project = read(
        [
            message("m1", None, "prompter", "Aardvarks?", "ann"),
            message("m2", "m1", "assistant", "Bison.", "bo") | {"rank": 0},
            message("m3", "m1", "assistant", "Capybaras.", "cy") | {"rank": 1},
        ]
    )
    text = access_file(project, "bo").read_text()
    assert [name for name in ("Aardvarks", "Bison", "Capybaras") if name in text] == ["Bison"]
    assert [file["lines"] for file in project.trace(subject="bo")["files"]] == ["2"]


def test_the_file_has_each_row_s_circumstances_and_terms(read):
    rows = [row("Aardvarks?", who="ann", time="2026-01-02T03:04:05", segment="billing")]
    settings = {f"sources.desk.{name}": value for name, value in TERMS.items()}
    [record] = read_lines(access_file(read(rows, settings), "ann"))
    expected = {"source": "desk", "time": "2026-01-02T03:04:05", "segment": "billing", **TERMS}
    assert {name: record[name] for name in expected} == expected
    assert record["prompt"] == [{"role": "user", "content": "Aardvarks?"}]


def test_the_file_names_the_models_and_the_recipients(project, tmp_path):
    project.export("relabelled", tmp_path / "shared.jsonl")
    configure(project, {"language_models.judge": {"url": "http://127.0.0.1:9/v1", "model": "m"}})
    records = read_lines(access_file(project, "person-3"))
    registered = {name for r in records for model in r["models"] for name in model["registered"]}
    assert registered == {"tiny-policy/1", "tiny-reward/1"}
    assert records[0]["recipients"]["endpoints"] == ["127.0.0.1:9"]
    assert [export["of"] for export in records[0]["recipients"]["exports"]] == ["relabelled"]
