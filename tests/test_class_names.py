"""A class's name finds it: no two classes in the source share one."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for package in ("specdsl", "runtime", "environments"):
        for path in sorted((ROOT / package).rglob("*.py")):
            for name in re.findall(r"^ *class (\w+)[(:\[]", path.read_text("utf-8"), re.MULTILINE):
                places[name].append(str(path.relative_to(ROOT)))
    assert "Plan" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
