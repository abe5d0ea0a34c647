import polars as pl
from polars.testing import assert_frame_equal

from headwater.hashing import digest
from headwater.steps.tables import put_table
from headwater.storage.store import Store, size_of


def test_a_changed_table_keeps_its_order_and_shares_most_of_its_bytes(tmp_path):
    store, table = Store(tmp_path), pl.DataFrame({"id": [digest(n) for n in range(80_000)]})
    first = put_table(store, table[:79_000])
    before, changed = size_of([tmp_path]), pl.concat([table[:10], table[11:]])
    second = put_table(store, changed, first)
    assert size_of([tmp_path]) < 1.3 * before
    store.delete("tables", first)
    assert_frame_equal(store.read_frame("tables", second), changed)
