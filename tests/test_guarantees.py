import re

from support import ROOT


def test_every_documented_guarantee_has_a_test():
    section = (ROOT / "docs" / "concepts.md").read_text().split("## Guarantees")[1]
    documented = re.findall(r"^(\d+)\. ", section.split("\n## ")[0], re.MULTILINE)
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    marks = " ".join(re.findall(r"mark\.guarantee\(([\d, ]+)\)", sources))
    assert set(re.findall(r"\d+", marks)) == set(documented) != set()
