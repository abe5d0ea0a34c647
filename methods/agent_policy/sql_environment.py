"""Answer questions about a generated database, by querying it and then saying `ANSWER value`."""

import random
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import duckdb

from headwater.models.isolation import FaultError

SCHEMA = "shops(id, town), goods(id, name), sales(shop, good, units)"

_ANSWER, _MAX_ROWS, _MAX_CELL = "ANSWER", 10, 80
_TOWNS = [
    a + b for a, b in product(["North", "South", "East", "West"], ["ford", "field", "wood", "port"])
]
_GOODS = "salt wool rope glass tea ink rice soap oil wax coal silk corn".split()  # noqa: SIM905
_LOCKED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "256MB",
    "max_temp_directory_size": "0B",
    "threads": 1,
    "lock_configuration": True,
}
_MEASURES = {
    "How many sales": "count(*)",
    "How many units in all": "sum(units)",
    "What is the largest sale": "max(units)",
}


class SqlEnvironment:
    def __init__(self, seconds: float = 2.0) -> None:
        """A query may read these three tables for `seconds`, and can do nothing else."""
        self._seconds, self._db, draw = seconds, duckdb.connect(config=_LOCKED), random.Random(0)
        self._shops = dict(zip(_TOWNS, draw.sample(range(10, 100), len(_TOWNS)), strict=True))
        self._goods = dict(zip(_GOODS, draw.sample(range(10, 100), len(_GOODS)), strict=True))
        places = product(self._shops.values(), self._goods.values())
        sales = [(*own, draw.randint(1, 30)) for own in places for _ in range(draw.randint(1, 4))]
        for table, rows in {
            "shops(town, id)": self._shops.items(),
            "goods(name, id)": self._goods.items(),
            "sales(shop, good, units)": sales,
        }.items():
            self._db.execute(f"create table {table} as values {', '.join(map(repr, rows))}")
        self._solutions, self.query = dict(self._tasks()), lru_cache(4096)(self._query)

    def step(self, task: str, actions: Sequence[str]) -> tuple[str, float, bool]:
        if task not in self._solutions:
            raise FaultError("does not know the task. Its own are in examples/agent_policy")
        word, _, value = actions[-1].strip().partition(" ")
        if word.upper() == _ANSWER:
            return "Done.", float(value.strip() == self.query(self._solutions[task][-1])), True
        return self.query(actions[-1]), 0.0, False

    def demonstrations(self) -> Iterator[dict[str, Any]]:
        """An expert's episode for each task, in a layout that Headwater reads."""
        for task, queries in self._solutions.items():
            actions = [*queries, f"{_ANSWER} {self.query(queries[-1])}"]
            steps = [{"action": own, "observation": self.step(task, [own])[0]} for own in actions]
            yield {"task": task, "steps": steps, "reward": 1}

    def _tasks(self) -> Iterator[tuple[str, list[str]]]:
        for (asking, measure), town, good in product(
            _MEASURES.items(), [None, *_TOWNS], [None, *_GOODS]
        ):
            queries, conditions = [], []
            if town:
                queries.append(f"SELECT id FROM shops WHERE town = '{town}'")
                conditions.append(f"shop = {self._shops[town]}")
            if good:
                queries.append(f"SELECT id FROM goods WHERE name = '{good}'")
                conditions.append(f"good = {self._goods[good]}")
            if queries:
                question = asking + f" of {good}" * bool(good) + f" at {town}" * bool(town)
                last = f"SELECT {measure} FROM sales WHERE {' AND '.join(conditions)}"
                yield f"Tables: {SCHEMA}. {question}?", [*queries, last]

    def _query(self, sql: str) -> str:
        (timer := threading.Timer(self._seconds, self._db.interrupt)).start()
        try:
            statements = self._db.extract_statements(sql)
            if [own.type for own in statements] != [duckdb.StatementType.SELECT]:
                return f"Error: give one SELECT, or {_ANSWER} and the value."
            rows = self._db.execute(statements[0]).fetchmany(_MAX_ROWS)
            return (
                "\n".join(", ".join(str(c)[:_MAX_CELL] for c in row) for row in rows) or "No rows."
            )
        except duckdb.InterruptException:
            return "Error: the query took too long."
        except (duckdb.Error, ValueError, OverflowError) as error:
            return str(error).partition("\n")[0][:200]
        finally:
            timer.cancel()
