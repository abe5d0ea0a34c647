"""Traces, erasures and requests, laid out for a terminal."""

from collections.abc import Sequence

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.display import show_awaiting, show_models
from headwater.progress import duration

_MAX_PEOPLE = 10
_UNMATCHED = {
    "rows_without_people": "that name nobody",
    "rows_of_unknown_people": "read before the people were declared",
    "rows_under_similar_ids": "with that id in another source, role or spelling",
}


def show_trace(trace: Json) -> None:
    roles = ", ".join(f"{rows:,} as {role}" for role, rows in trace["roles"].items())
    erased = f" {trace['erased_rows']:,} were erased earlier." if trace["erased_rows"] else ""
    say(f"{count(len(trace['rows']), 'stored row')}{roles and f': {roles}'}.{erased}\n", "bold")
    if not trace["rows"]:
        if trace["models"]:
            _show_versions(trace["models"])
        return
    rows = ([f["source"], f["path"], f["rows"], printable(_where(f), 50)] for f in trace["files"])
    table(["Source", "File", ">Rows", "Lines"], rows)
    _show_versions([*trace["datasets"], *trace["models"], *trace["reports"]])
    if not trace["models"]:
        say("No stored model learned from them.\n")
    for export in trace["exports"]:
        verb = "Deployed" if "deployment" in export else "Exported"
        say("{verb} from {asset} on {written} to {path}".format(verb=verb, **export))


def show_model_trace(trace: Json) -> None:
    model, people = trace["models"][0], trace["people"]
    rows = count(len(trace["rows"]), "row")
    say(
        f"{model['asset']} {model['version'][:12]} learned from {rows}."
        f" {trace['rows_without_people']:,} of them name nobody.\n",
        "bold",
    )
    _show_versions([*trace["datasets"], *trace["models"]])
    terms = ("licence", "legal_basis", "purpose")
    sources = (
        [source["name"], source["rows"], *(source[term] or "not declared" for term in terms)]
        for source in trace["sources"]
    )
    table(["Source", ">Rows", "Licence", "Legal basis", "Purpose"], sources)
    if people:
        shown = ([p["pseudonym"], ", ".join(p["roles"]), p["rows"]] for p in people[:_MAX_PEOPLE])
        table(["Person", "Roles", ">Rows"], shown)
    if len(people) > _MAX_PEOPLE:
        say(f"And {len(people) - _MAX_PEOPLE:,} more people. --json lists them all.")


def show_plan(plan: Json) -> None:
    for source, day in plan["cutoffs"].items():
        say(f"Rows of {source} from before {day} are past their retention.")
    _show_kept(plan["kept"])
    if not plan["requests"]:
        say("Nothing would be erased." if plan["kept"] else "No row is past its retention.")
        return
    show_trace(plan)
    for request in plan["requests"]:
        if request["target"] == "unattributed":
            say(
                f"{count(request['rows'], 'old row')} would go too. They were read before the"
                " source's people were declared as they are now, so they could be anybody's.",
                "yellow",
            )
    for champion in plan["champions"]:
        warning = (
            "The champion, {name} version {version}, would be deleted. If its replacement does not"
            " pass the gate, there is no champion."
        )
        if champion["fallback"]:
            warning += (
                " Version {fallback} is clean, and `headwater rollback {asset}` would restore it."
            )
        say(warning.format(**champion), "yellow")
    for model in plan["imported_models"]:
        say(f"{model['path']} was trained elsewhere. You would have to replace it.", "yellow")
    if not plan["rows"] and not plan["erased_rows"]:
        say("Check the spelling, and any namespace. Only later rows would be kept out.", "yellow")
    elif plan["rows"] and plan["method"] == "unlearn":
        say("These versions would be deleted, and the policy approximately unlearned and tested.")
    elif plan["rows"]:
        cost = f"{plan['tokens_retrained']:,} of {plan['tokens_total']:,} tokens"
        say(f"These versions would be deleted and the current ones rebuilt, training about {cost}.")
        say(f"At the speed of the last runs, that takes about {duration(60 * plan['minutes'])}.")


def show_receipt(result: Json) -> None:
    if not result["receipt"]:
        _show_kept(result["kept"])
        say("Nothing was erased." if result["kept"] else "No row is past its retention.")
        return
    removed, beyond = result["removed"], result["beyond_reach"]
    ids = ", ".join(request["id"] for request in result["requests"][:5])
    ids += " and more" if len(result["requests"]) > 5 else ""
    say(f"\nReceipt {result['id']}: erased {count(result['rows'], 'row')}, for {ids}\n", "bold")
    deleted = [
        count(len(removed["datasets"]), "data version"),
        count(len(removed["models"]), "checkpoint"),
        count(len(removed["registry"]), "registry version"),
        count(len(removed["reports"]), "report"),
        count(removed["cache_entries"], "cached value"),
    ]
    outside = [
        f"{f['path']}, {count(f['rows'], 'row')}"
        + (f" ({printable(_where(f))})" if "keys" in f else "")
        for f in beyond["source_files"]
    ]
    outside += [
        f"the working copy on {copy['host']}, until the next command there"
        for copy in beyond.get("working_copies", [])
    ]
    outside += [f"{path}, which has not been read" for path in beyond.get("unread_files", [])]
    outside += [
        f"the model {m['path']}, trained elsewhere" for m in beyond.get("imported_models", [])
    ]
    outside += [f"{place}, which the server kept" for place in beyond.get("kept_by_server", [])]
    outside += [f"the former MLflow server {url}" for url in beyond.get("former_servers", [])]
    outside += [f"whatever `{command}` kept elsewhere" for command in beyond.get("trainers", [])]
    outside += [f"the export {export['path']}" for export in beyond["exports"]]
    outside += [f"the endpoint {host}" for host in beyond["endpoints"]]
    outside += dict.fromkeys(
        f"the base model {base['folder']}, of unknown origin"
        for base in beyond.get("base_models", [])
    )
    outside += [
        "{name} version {version}, which Headwater did not write".format(**version)
        for version in beyond.get("registry_versions", [])
    ]
    outside += [
        f"{count(beyond[key], 'row')} {what}" for key, what in _UNMATCHED.items() if beyond.get(key)
    ]
    outside.append("backups, and models in a server's memory")
    outcomes = ([model["asset"], _outcome(model)] for model in result["models"])
    table([], [["Deleted", ", ".join(deleted)], *outcomes, ["Beyond reach", "\n".join(outside)]])
    _show_kept([*result.get("kept", []), *result["waiting"]])
    if unmatched := [request["id"] for request in result["requests"] if not request["rows"]]:
        say(f"No stored row matched {', '.join(unmatched)}. Later rows are kept out.\n", "yellow")
    for asset, reason in result["not_rebuilt"].items():
        say(f"{asset} could not be rebuilt. {reason}\n", "red")
    if clean_export := result.get("clean_export"):
        say(f"The rows to train on are in {clean_export}\n")
    if awaiting := [request["id"] for request in result["requests"] if request.get("awaits_model")]:
        show_awaiting(awaiting)
    _show_unlearned(result["requests"])
    if beyond.get("kept_by_server"):
        say("MLflow still has erased data. Have it deleted there, or erase again.\n", "red")
    releases = {model["asset"]: model["release"] for model in result["models"] if model["release"]}
    show_models(releases)
    say(f"Signed: {result['receipt']}\nTo read: {result['page']}")
    say("For a letter to the person: headwater requests letter REQUEST")


def show_verification(result: Json) -> None:
    for problem in result["problems"]:
        say(problem, "red")
    if not result["ok"]:
        return
    if "objects" in result:
        entries = f"{result['ledger']['entries']:,} ledger entries"
        objects = count(result["objects"], "stored object")
        receipts = count(result["receipts"], "receipt")
        say(f"Verified {entries}, {objects} and {receipts}. No erased data was found.", "green")
    elif "files" in result:
        say(f"The pack's {result['files']} files are as they were signed.", "green")
    else:
        say("The receipt is as it was signed.", "green")
    say(f"Ledger's head: {result['ledger']['head']}\nPublic key:    {result['public_key']}")


def show_requests(requests: Sequence[Json]) -> None:
    def due(request: Json) -> str | None:
        if (days := request["days_left"]) is None:
            return request["deadline"] if request["state"] == "erased" else None
        late = f"{count(-days, 'day')} late" if days < 0 else f"in {count(days, 'day')}"
        return f"{request['deadline']}, {late}"

    if not requests:
        say("There are no requests. Open one with `headwater requests open` or `headwater erase`.")
        return
    columns = ["id", "action", "target", "state", "rows", "received"]
    headers = ["Request", "Action", "For", "State", ">Rows", "Received", "Due"]
    rows = ([*(r[key] for key in columns), due(r), r["receipt"], r["reference"]] for r in requests)
    table([*headers, "Receipt", "Reference"], rows)
    if awaiting := [request["id"] for request in requests if request["awaits_models"]]:
        show_awaiting(awaiting)
    _show_unlearned(requests)


def _show_unlearned(requests: Sequence[Json]) -> None:
    if ids := ", ".join(request["id"] for request in requests if request.get("awaits_retraining")):
        say(f"Only unlearned, so still open: {ids}. `headwater erase` retrains.\n", "yellow")


def _show_versions(versions: Sequence[Json]) -> None:
    def notes(holder: Json) -> str:
        flags = {
            "current": holder["current"],
            "deleted": not holder["stored"],
            "tainted": holder.get("tainted"),
            "approximately unlearned": holder.get("approximately_unlearned"),
        }
        states = [state for state, applies in flags.items() if applies]
        if holder.get("shards_total", 1) > 1:
            states.append(f"{len(holder['shards'])} of {holder['shards_total']} shards")
        registered = (
            " @".join([f"{version['name']}/{version['version']}", *version["aliases"]])
            for version in holder.get("registered", [])
        )
        return ", ".join([*states, *registered])

    def ways(holder: Json) -> str:
        via = holder.get("via", {})
        return "" if [*via] == ["row"] else ", ".join(f"{n:,} {way}" for way, n in via.items())

    rows = (
        [v["asset"], v["version"][:12], v["built"], v.get("rows"), ways(v), notes(v)]
        for v in versions
    )
    table(["Asset", "Version", "Built", ">Rows", "By way of", "Notes"], rows)


def _show_kept(conflicts: Sequence[Json]) -> None:
    for conflict in conflicts:
        by = (
            "the {kind} {id}".format(**other)
            + (f" ({other['reference']})" if other["reference"] else "")
            for other in conflict["by"]
        )
        say(f"Kept: {count(conflict['rows'], 'row')}, because of {' and '.join(by)}.\n", "yellow")


def _outcome(model: Json) -> str:
    """Say what became of the champion, and then of the newest version."""
    if not (champion := model.get("deleted_champion")):
        return _outcome_of_newest(model)
    return f"the champion, version {champion}, was deleted\n{_outcome_of_newest(model)}"


def _outcome_of_newest(model: Json) -> str:
    if model["state"] == "champion deleted":
        return "the newest version was not trained on these rows"
    if unlearning := model.get("unlearning"):
        tests = (
            f"{name}: {t['verdict']}. {t['reason']}" for name, t in unlearning["tests"].items()
        )
        summary = "approximately unlearned, by {steps} steps of {method} on {tokens:,} tokens"
        return "\n".join([summary.format(**unlearning), *tests])
    if model["state"] != "retrained":
        return "deleted, and not replaced" if model["state"] == "deleted" else str(model["state"])
    done, total = model["tokens_retrained"], model["tokens_total"]
    cost = f", on {done:,} of {total:,} tokens ({done / total:.0%})" if total else ""
    caveat = "\nby your trainer: a fresh project's rows, maybe not its bits" * (
        "guarantee" in model
    )
    return f"retrained as {model['version'][:12]}{cost}{caveat}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _where(file: Json) -> str:
    """Name a file's lines, or a table's keys."""
    return (
        f"{file['key_field']} {'; '.join(file['keys'])}" if "keys" in file else str(file["lines"])
    )
