import os
from pathlib import Path

import pytest

from causalfair.report.export import write_whole


def test_a_draft_lies_beside_its_target_and_so_has_the_folders_permissions(tmp_path, monkeypatch):
    drafts, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda own, to: (drafts.append(own), replace(own, to)))
    write_whole({tmp_path / "report.html": "new"})
    assert [draft.parent for draft in drafts] == [tmp_path.resolve()]
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]
    (tmp_path / "plain").touch()
    assert (tmp_path / "report.html").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (path := tmp_path / "report.html").touch()
    path.chmod(0o640)
    write_whole({path: "new"})
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o640)
