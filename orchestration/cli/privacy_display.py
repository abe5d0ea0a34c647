"""Traces, erasures and requests, laid out for a terminal."""

from collections.abc import Sequence

from headwater.audit.reports.terminal import Json, printable, say, table
from headwater.orchestration.cli.display import show_models

_MOST_PEOPLE = 10
_UNMATCHED = {
    "rows_without_people": "that name nobody",
    "rows_of_unknown_people": "read before the people were declared",
    "rows_under_similar_ids": "with that id in another source, role or spelling",
}


def show_trace(found: Json) -> None:
    roles = ", ".join(f"{rows:,} as {role}" for role, rows in found["roles"].items())
    erased = f" {found['erased_rows']:,} were erased earlier." if found["erased_rows"] else ""
    say(f"{count(len(found['rows']), 'stored row')}{roles and f': {roles}'}.{erased}\n", "bold")
    if not found["rows"]:
        if found["models"]:
            _holdings(found["models"])
        return
    table(
        ["Source", "File", ">Rows", "Lines"],
        ([f["source"], f["path"], f["rows"], printable(f["lines"], 50)] for f in found["files"]),
    )
    _holdings([*found["datasets"], *found["models"], *found["reports"]])
    if not found["models"]:
        say("No stored model learned from them.\n")
    for export in found["exports"]:
        say("Exported from {asset} on {written} to {path}".format(**export))


def show_model_trace(found: Json) -> None:
    model, people = found["models"][0], found["people"]
    rows = count(len(found["rows"]), "row")
    say(
        f"{model['asset']} {model['version'][:12]} learned from {rows}."
        f" {found['rows_without_people']:,} of them name nobody.\n",
        "bold",
    )
    _holdings([*found["datasets"], *found["models"]])
    terms = ("licence", "legal_basis", "purpose")
    table(
        ["Source", ">Rows", "Licence", "Legal basis", "Purpose"],
        (
            [s["name"], s["rows"], *(s[t] or "not declared" for t in terms)]
            for s in found["sources"]
        ),
    )
    if people:
        shown = ([p["pseudonym"], ", ".join(p["roles"]), p["rows"]] for p in people[:_MOST_PEOPLE])
        table(["Person", "Roles", ">Rows"], shown)
    if len(people) > _MOST_PEOPLE:
        say(f"And {len(people) - _MOST_PEOPLE:,} more people. --json lists them all.")


def show_plan(plan: Json) -> None:
    for source, day in plan["cutoffs"].items():
        say(f"Rows of {source} from before {day} are past their retention.")
    _kept(plan["kept"])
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
    if not plan["rows"] and not plan["erased_rows"]:
        say("Check the spelling, and any namespace. Only later rows would be kept out.", "yellow")
    elif plan["rows"] and plan["method"] == "unlearn":
        say("These versions would be deleted, and the policy approximately unlearned and tested.")
    elif plan["rows"]:
        cost = f"{plan['tokens_retrained']:,} of {plan['tokens_total']:,} tokens"
        say(f"These versions would be deleted and the current ones rebuilt, training about {cost}.")


def show_receipt(result: Json) -> None:
    if not result["receipt"]:
        _kept(result["kept"])
        say("Nothing was erased." if result["kept"] else "No row is past its retention.")
        return
    removed, beyond = result["removed"], result["beyond_reach"]
    ids = ", ".join(request["id"] for request in result["requests"][:5])
    more = " and more" * (len(result["requests"]) > 5)
    say(
        f"\nReceipt {result['id']}: erased {count(result['rows'], 'row')}, for {ids}{more}\n",
        "bold",
    )
    deleted = [
        count(len(removed["datasets"]), "data version"),
        count(len(removed["models"]), "checkpoint"),
        count(len(removed["registry"]), "registry version"),
        count(len(removed["reports"]), "report"),
        count(removed["cache_entries"], "cached value"),
    ]
    outside = [f"{f['path']}, {count(f['rows'], 'row')}" for f in beyond["source_files"]]
    outside += [
        f"the working copy on {own['host']}, until the next command there"
        for own in beyond.get("working_copies", [])
    ]
    outside += [f"{path}, which has not been read" for path in beyond.get("unread_files", [])]
    outside += [f"the export {export['path']}" for export in beyond["exports"]]
    outside += [f"the endpoint {host}" for host in beyond["endpoints"]]
    outside += dict.fromkeys(
        f"the base model {base['folder']}, of unknown origin"
        for base in beyond.get("base_models", [])
    )
    outside += [
        "{name} version {version}, whose files Headwater did not write".format(**version)
        for version in beyond.get("registry_versions", [])
    ]
    outside += [
        f"{count(beyond[key], 'row')} {what}" for key, what in _UNMATCHED.items() if beyond.get(key)
    ]
    table(
        [],
        [
            ["Deleted", ", ".join(deleted)],
            *([model["asset"], _fate(model)] for model in result["models"]),
            ["Beyond reach", "\n".join([*outside, "backups, and models that are being served"])],
        ],
    )
    _kept([*result.get("kept", []), *result["waiting"]])
    if unmatched := [request["id"] for request in result["requests"] if not request["rows"]]:
        say(f"No stored row matched {', '.join(unmatched)}. Later rows are kept out.\n", "yellow")
    for asset, reason in result["not_rebuilt"].items():
        say(f"{asset} could not be rebuilt. {reason}\n", "red")
    show_models(
        {model["asset"]: model["release"] for model in result["models"] if model["release"]}
    )
    say(f"Signed: {result['receipt']}\nTo read: {result['page']}")


def show_verification(result: Json) -> None:
    for problem in result["problems"]:
        say(problem, "red")
    if result["ok"] and "objects" in result:
        checked = [
            f"{result['ledger']['entries']:,} ledger entries",
            count(result["objects"], "stored object"),
            count(result["receipts"], "receipt"),
        ]
        say("Verified {}, {} and {}. No erased data was found.".format(*checked), "green")
    elif result["ok"]:
        what = (
            f"pack's {result['files']} files are as they were"
            if "files" in result
            else "receipt is as it was"
        )
        say(f"The {what} signed.", "green")
    if result["ok"]:
        say(f"Ledger's head: {result['ledger']['head']}\nPublic key:    {result['public_key']}")


def show_requests(requests: Sequence[Json]) -> None:
    def due(request: Json) -> str | None:
        if (days := request["days_left"]) is None:
            return request["deadline"] if request["state"] == "erased" else None
        late = f"{count(-days, 'day')} late" if days < 0 else f"in {count(days, 'day')}"
        return f"{request['deadline']}, {late}"

    columns = ["id", "action", "target", "state", "rows", "received"]
    if not requests:
        say("There are no requests. Open one with `headwater requests open` or `headwater erase`.")
        return
    table(
        ["Request", "Action", "For", "State", ">Rows", "Received", "Due", "Receipt", "Reference"],
        (
            [*(r[column] for column in columns), due(r), r["receipt"], r["reference"]]
            for r in requests
        ),
    )


def _holdings(found: Sequence[Json]) -> None:
    def notes(own: Json) -> str:
        states = ["current"] * own["current"] + ["deleted"] * (not own["stored"])
        states += ["tainted"] * own.get("tainted", False)
        states += ["approximately unlearned"] * own.get("approximately_unlearned", False)
        if own.get("shards_total", 1) > 1:
            states.append(f"{len(own['shards'])} of {own['shards_total']} shards")
        registered = (
            " @".join([f"{version['name']}/{version['version']}", *version["aliases"]])
            for version in own.get("registered", [])
        )
        return ", ".join([*states, *registered])

    def ways(own: Json) -> str:
        via = own.get("via", {})
        return "" if [*via] == ["row"] else ", ".join(f"{n:,} {way}" for way, n in via.items())

    table(
        ["Asset", "Version", "Built", ">Rows", "By way of", "Notes"],
        (
            [h["asset"], h["version"][:12], h["built"], h.get("rows"), ways(h), notes(h)]
            for h in found
        ),
    )


def _kept(conflicts: Sequence[Json]) -> None:
    for conflict in conflicts:
        by = (
            "the {kind} {id}".format(**other)
            + f" ({other['reference']})" * bool(other["reference"])
            for other in conflict["by"]
        )
        say(f"Kept: {count(conflict['rows'], 'row')}, because of {' and '.join(by)}.\n", "yellow")


def _fate(model: Json) -> str:
    """Say what became of the champion, and then of the newest version."""
    if not (champion := model.get("deleted_champion")):
        return _fate_of_newest(model)
    return f"the champion, version {champion}, was deleted\n{_fate_of_newest(model)}"


def _fate_of_newest(model: Json) -> str:
    if model["state"] == "champion deleted":
        return "the newest version was not trained on these rows"
    if own := model.get("unlearning"):
        tests = (f"{name}: {t['verdict']}. {t['reason']}" for name, t in own["tests"].items())
        how = "approximately unlearned, by {steps} steps of {method} on {tokens:,} tokens"
        return "\n".join([how.format(**own), *tests])
    if model["state"] != "retrained":
        return "deleted, and not replaced" if model["state"] == "deleted" else str(model["state"])
    done, total = model["tokens_retrained"], model["tokens_total"]
    cost = f", on {done:,} of {total:,} tokens ({done / total:.0%})" if total else ""
    return f"retrained as {model['version'][:12]}{cost}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
