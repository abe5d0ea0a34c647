"""Hash what a row says, under the project's key, whoever the row is attributed to."""

import hmac

import polars as pl

from headwater.hashing import Key
from headwater.records.row_hashes import HASH_BYTES, row_hashes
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
    fields = turn.field("role", "content", "tool_calls")
    turn_text = pl.concat_str(fields, separator="\0", ignore_nulls=True)
    a, b = (pl.concat_list("prompt", side).list.eval(turn_text).list.join("\1") for side in "ab")
    b = pl.when(pl.col("b").list.len() > 0).then(b)
    sides = pl.concat_list(a, b).list.drop_nulls().list.sort()
    hashes = row_hashes(lines.select(sides=sides))
    secret = key.hash("content", None).encode()
    per_row = (hashes[start : start + HASH_BYTES] for start in range(0, len(hashes), HASH_BYTES))
    digests = [hmac.digest(secret, row_hash, "sha256")[:16].hex() for row_hash in per_row]
    turns = pl.concat_list(CONVERSATION)
    user_content = turn.field("content").filter(turn.field("role") == "user")
    user_text = turns.list.eval(user_content).list.join("")
    length = turns.list.eval(turn.field("content").str.len_chars()).list.sum()
    is_particular = user_text.str.contains(_PARTICULAR) | (length >= _LONG_CONVERSATION)
    weight = pl.when(is_particular).then(DISTINCTIVE).otherwise(user_text.str.len_chars())
    is_record = pl.col("problem").is_null()
    return lines.with_columns(
        content=pl.when(is_record).then(pl.Series(digests, dtype=pl.String)),
        weight=pl.when(is_record).then(weight.clip(0, DISTINCTIVE)).cast(pl.Int8),
    )
