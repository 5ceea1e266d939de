import pytest

from mixedrec.data import read_ratings


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "ratings.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_ratings(path, **options)

    return read
