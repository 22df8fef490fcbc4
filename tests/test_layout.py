"""A folder stays small enough to take in at a glance."""

from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_folder_has_over_seventeen_modules():
    sizes = Counter(path.parent.relative_to(ROOT) for path in (ROOT / "causalfair").rglob("*.py"))
    assert len(sizes) > 10
    assert {str(folder): size for folder, size in sizes.items() if size > 17} == {}
