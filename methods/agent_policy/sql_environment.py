"""The built-in environment: query a generated database, then answer with `ANSWER value`."""

import random
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Any

import duckdb

from headwater.models.isolation import FailedCallError

_SCHEMA = "shops(id, town), goods(id, name), sales(shop, good, units)"
_MAX_ROWS, _MAX_CELL_CHARS = 10, 80
_TOWN_PARTS = ["North", "South", "East", "West"], ["ford", "field", "wood", "port"]
_TOWNS = [prefix + suffix for prefix, suffix in product(*_TOWN_PARTS)]
_GOODS = "salt wool rope glass tea ink rice soap oil wax coal silk corn".split()  # noqa: SIM905
_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "256MB",
    "max_temp_directory_size": "0B",
    "threads": 1,
    "lock_configuration": True,
}
_AGGREGATES = {
    "How many sales": "count(*)",
    "How many units in all": "sum(units)",
    "What is the largest sale": "max(units)",
}


class SqlEnvironment:
    """Questions about three tables. A query may read them for `seconds`, and do nothing else."""

    def __init__(self, seconds: float = 2.0) -> None:
        self._seconds, self._db, rng = seconds, duckdb.connect(config=_SANDBOX), random.Random(0)
        self._shops = dict(zip(_TOWNS, rng.sample(range(10, 100), len(_TOWNS)), strict=True))
        self._goods = dict(zip(_GOODS, rng.sample(range(10, 100), len(_GOODS)), strict=True))
        keys = product(self._shops.values(), self._goods.values())
        sales = [(*key, rng.randint(1, 30)) for key in keys for _ in range(rng.randint(1, 4))]
        for table, rows in {
            "shops(town, id)": self._shops.items(),
            "goods(name, id)": self._goods.items(),
            "sales(shop, good, units)": sales,
        }.items():
            self._db.execute(f"create table {table} as values {', '.join(map(repr, rows))}")
        self._solutions, self.query = dict(self._tasks()), lru_cache(4096)(self._query)

    def step(self, task: str, actions: Sequence[str]) -> tuple[str, float, bool]:
        if task not in self._solutions:
            raise FailedCallError("does not know the task. Its tasks are in examples/agent_policy")
        word, _, value = actions[-1].strip().partition(" ")
        if word.upper() == "ANSWER":
            return "Done.", float(value.strip() == self.query(self._solutions[task][-1])), True
        return self.query(actions[-1]), 0.0, False

    def demonstrations(self) -> Iterator[dict[str, Any]]:
        """Yield an expert's episode for each task, in a layout that Headwater reads."""
        for task, queries in self._solutions.items():
            actions = [*queries, f"ANSWER {self.query(queries[-1])}"]
            steps = [{"action": a, "observation": self.step(task, [a])[0]} for a in actions]
            yield {"task": task, "steps": steps, "reward": 1}

    def _tasks(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each task, with the queries that solve it."""
        for opening, town, good in product(_AGGREGATES, [None, *_TOWNS], [None, *_GOODS]):
            queries, conditions = [], []
            if town:
                queries.append(f"SELECT id FROM shops WHERE town = '{town}'")
                conditions.append(f"shop = {self._shops[town]}")
            if good:
                queries.append(f"SELECT id FROM goods WHERE name = '{good}'")
                conditions.append(f"good = {self._goods[good]}")
            if queries:
                about = (f" of {good}" if good else "") + (f" at {town}" if town else "")
                last = f"SELECT {_AGGREGATES[opening]} FROM sales WHERE {' AND '.join(conditions)}"
                yield f"Tables: {_SCHEMA}. {opening}{about}?", [*queries, last]

    def _query(self, sql: str) -> str:
        (timer := threading.Timer(self._seconds, self._db.interrupt)).start()
        try:
            statements = self._db.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                return "Error: give one SELECT, or ANSWER and the value."
            rows = self._db.execute(statements[0]).fetchmany(_MAX_ROWS)
            lines = (", ".join(str(cell)[:_MAX_CELL_CHARS] for cell in row) for row in rows)
            return "\n".join(lines) or "No rows."
        except duckdb.InterruptException:
            return "Error: the query took too long."
        except (duckdb.Error, ValueError, OverflowError) as error:
            return str(error).partition("\n")[0][:200]
        finally:
            timer.cancel()
