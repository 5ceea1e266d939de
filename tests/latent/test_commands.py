import pandas as pd
from click.testing import CliRunner

from mixedrec.cli import main
from tests.latent.conftest import rmse


def test_a_model_is_fitted_saved_and_served(train, test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train[["user", "item", "rating"]].to_csv("train.csv", index=False)
    test[["user", "item"]].to_csv("new.csv", index=False)
    assert "Taste explains" in CliRunner().invoke(main, "fit train.csv --method latent --save model").output
    assert CliRunner().invoke(main, "predict model new.csv -o out.csv").exit_code == 0
    assert rmse(pd.read_csv("out.csv").prediction, test.truth) < 0.3
