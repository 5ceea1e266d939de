import json

import pytest
from click.testing import CliRunner

import mixedrec as mr
from mixedrec.cli import main


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_fit_on_a_scheduler_matches_one_process(workers, ratings, tmp_path, kind):
    for number, part in enumerate((ratings[:1000], ratings[1000:])):
        getattr(part, f"to_{kind}")(tmp_path / f"{number}.{kind}", index=False)
    arguments = ["fit", str(tmp_path / f"*.{kind}"), "--scheduler", workers.scheduler_address]
    done = CliRunner().invoke(main, [*arguments, "--json", "--save", str(tmp_path / "model")])
    assert done.exit_code == 0, done.output
    exact = mr.mixedlm("rating ~ 1 + (1 | user) + (1 | item)", ratings).fit()
    assert json.loads(done.stdout)["llf"] == pytest.approx(exact.llf, abs=0.01)
    assert abs(mr.load(tmp_path / "model").predict(ratings) - exact.predict(ratings)).max() < 0.01


def test_a_partitioned_folder_and_a_rewritten_file(client, ratings, tmp_path):
    frame = ratings[["user", "item", "rating"]].assign(shop=["007", "7"] * (len(ratings) // 2))
    frame.to_parquet(tmp_path / "shops", partition_cols=["shop"])
    assert set(mr.data.read_partitioned(tmp_path / "shops").shop.compute()) == {"007", "7"}
    kept = []
    for shift in (0, 100):
        frame.assign(rating=frame.rating + shift).to_parquet(tmp_path / "r.parquet")
        kept.append(mr.data.read_partitioned(tmp_path / "r.parquet").persist())
        assert kept[-1].rating.mean().compute() == pytest.approx(frame.rating.mean() + shift)
