import csv
import io
import os

import pandas as pd
import pytest

from mixedrec.data import atomic_path, write_csv
from mixedrec.errors import MixedrecError


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out.txt"])


def test_permissions_and_links_survive(tmp_path):
    (tmp_path / "usual").touch()
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    for name in ("new", "link"):
        with atomic_path(tmp_path / name) as temporary:
            temporary.write_text(name)
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "private").read_text() == "link"


@pytest.mark.parametrize(("name", "message"), [("absent/out.csv", "does not exist"), (".", "is a folder")])
def test_places_that_cannot_be_written(tmp_path, name, message):
    with pytest.raises(MixedrecError, match=message):
        write_csv(pd.DataFrame({"a": [1]}), tmp_path / name)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_text_stays_text(tmp_path, dtype):
    cells = ["=1+1", "@a", "-1+2", " +x", "a\r=b", "-7", "007", None]
    frame = pd.DataFrame({"=id": pd.Series(cells, dtype=dtype), "score": -0.1 - 0.2}).set_index("=id")
    stream = io.StringIO()
    write_csv(frame, stream)
    write_csv(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().decode() == stream.getvalue()
    ids, scores = zip(*csv.reader(io.StringIO(stream.getvalue())), strict=True)
    assert ids == ("'=id", "'=1+1", "'@a", "'-1+2", "' +x", "a\r=b", "-7", "007", "")
    assert set(scores[1:]) == {repr(-0.1 - 0.2)}
    assert frame.index[0] == "=1+1"
