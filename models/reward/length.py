"""The length baseline that every reward model is compared with."""

from collections.abc import Sequence

import numpy as np

from headwater.records.examples import Pair
from headwater.records.schema import reply_text
from headwater.stats.intervals import Floats


def length_differences(pairs: Sequence[Pair]) -> Floats:
    """Return each pair's log length of the chosen reply minus that of the rejected one."""
    lengths = [[len(reply_text(pair.chosen)), len(reply_text(pair.rejected))] for pair in pairs]
    logs = np.log1p(np.array(lengths, np.float64).reshape(-1, 2))
    return np.asarray(logs[:, 0] - logs[:, 1])
