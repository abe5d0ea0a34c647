from headwater.checks.labels import check_profile
from headwater.curation.filtering.profile import lengths, profile
from headwater.curation.filtering.texts import plain_texts
from headwater.records.schema import DECISIONS, to_frame
from headwater.settings.schema import Checks
from support import frame_of


def battles(folder, winners, lengths=lambda n: (1 + n // 2 % 2, 2 - n // 2 % 2)):
    lines = [
        {
            "prompt": f"Q{n}",
            "response_a": "a" * lengths(n)[0],
            "response_b": "b" * lengths(n)[1],
            "winner": winner,
        }
        for n, winner in enumerate(winners)
    ]
    return frame_of(folder, lines)


def failed(rows, dropped=0, reason="empty_reply"):
    def profile_of(rows):
        decisions = to_frame(
            [{"id": id_, "reason": reason} for id_ in rows["id"][:dropped]], DECISIONS
        )
        rows = rows.with_columns(lengths(plain_texts(rows)))
        return profile(rows, rows[dropped:], decisions, {"s"})

    results = check_profile(profile_of(rows), Checks())
    return [result.check for result in results if not result.passed]


def test_each_check_fails_on_its_own_fault(tmp_path):
    fair = battles(tmp_path, "ab" * 50)
    assert failed(fair) == []
    assert failed(fair, dropped=80) == ["drop_rate"]
    assert failed(fair, dropped=80, reason="exact_duplicate") == []
    assert failed(battles(tmp_path, "a" * 100)) == ["position_bias"]
    assert failed(battles(tmp_path, "a" * 8)) == []
    assert failed(battles(tmp_path, "ab" * 50, lambda n: (2 - n % 2, 1 + n % 2))) == ["length_bias"]
