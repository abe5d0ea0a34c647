"""A keyed digest of what a row says, which stays the same whoever it is said to be from."""

import hmac

import polars as pl

from headwater.hashing import Key
from headwater.records.row_hashes import SIZE, row_hashes
from headwater.records.schema import CONVERSATION

# A row of this weight is too particular for two people to have written it independently.
DISTINCTIVE = 40  # characters from the user
_LONG_CONVERSATION = 300  # characters from anyone
_PARTICULAR = r"\d{4}|\w@\w"  # such as an order number or an email


def with_content(lines: pl.DataFrame, key: Key) -> pl.DataFrame:
    """Add each record's `content` digest and its `weight`.

    The digest ignores people, labels, and the order of a pair's sides. The weight is the number of
    characters that the user wrote, up to `DISTINCTIVE`.
    """
    turn = pl.element().struct
    said = pl.concat_str(
        turn.field("role", "content", "tool_calls"), separator="\0", ignore_nulls=True
    )
    one, other = (pl.concat_list("prompt", side).list.eval(said).list.join("\1") for side in "ab")
    other = pl.when(pl.col("b").list.len() > 0).then(other)
    hashes = row_hashes(
        lines.select(sides=pl.concat_list(one, other).list.drop_nulls().list.sort())
    )
    secret = key.hash("content", None).encode()
    digests = [
        hmac.digest(secret, hashes[start : start + SIZE], "sha256")[:16].hex()
        for start in range(0, len(hashes), SIZE)
    ]
    turns = pl.concat_list(CONVERSATION)
    asked = turns.list.eval(turn.field("content").filter(turn.field("role") == "user")).list.join(
        ""
    )
    length = turns.list.eval(turn.field("content").str.len_chars()).list.sum()
    is_particular = asked.str.contains(_PARTICULAR) | (length >= _LONG_CONVERSATION)
    weight = pl.when(is_particular).then(DISTINCTIVE).otherwise(asked.str.len_chars())
    is_record = pl.col("problem").is_null()
    return lines.with_columns(
        content=pl.when(is_record).then(pl.Series(digests, dtype=pl.String)),
        weight=pl.when(is_record).then(weight.clip(0, DISTINCTIVE)).cast(pl.Int8),
    )
