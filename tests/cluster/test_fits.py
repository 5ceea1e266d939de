"""Fits on real worker processes, against the same fits in one process."""

import gc
import os
import time
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from dask import delayed

import mixedrec as mr
from mixedrec.data import read_partitioned
from mixedrec.solver.parallel import cluster

CROSSED = "rating ~ 1 + (1 | user) + (1 | item)"


def partitions(frames):
    """Make a Dask DataFrame of exactly these partitions, whatever their types."""
    parts = [delayed(frame) for frame in frames]
    return dd.from_delayed(parts, meta=dd.utils.clear_known_categories(frames[0][:0]), verify_meta=False)


def assert_close(found, exact):
    assert list(found.params.index) == list(exact.params.index)
    assert (abs(found.params - exact.params) / exact.bse).max() < 0.05
    assert abs(found.scale / exact.scale - 1) < 0.05 * np.sqrt(2 / exact.nobs)
    np.testing.assert_allclose(found.bse_fe, exact.bse_fe, rtol=0.02)
    assert (found.nobs, found.n_dropped) == (exact.nobs, exact.n_dropped)


def assert_same_moments(found, local):
    pd.testing.assert_series_equal(found.raw_variances, local.raw_variances, rtol=1e-8)
    pd.testing.assert_series_equal(found.fe_params, local.fe_params, rtol=1e-8)
    for group in local.varcorr:
        pd.testing.assert_frame_equal(found.effects(group), local.effects(group), rtol=1e-7)


@pytest.mark.parametrize(("order", "count"), [("rating", 1), ("item", 7)])
def test_the_partitioning_does_not_matter(client, ratings, order, count):
    frame = ratings.sort_values(order, ignore_index=True)
    found = mr.mixedlm(CROSSED, dd.from_pandas(frame, npartitions=count)).fit()
    assert found.solver == "iterative"
    assert_close(found, mr.mixedlm(CROSSED, ratings).fit(solver="exact"))


def test_untidy_partitions_with_covariates_and_weights(client, ratings):
    frame = ratings.sort_values("genre", ignore_index=True)
    frame["user"] = "u" + frame.user.astype(str)
    frame.loc[::50, "x"], frame.loc[7::90, "user"], frame.loc[::30, "w"] = np.nan, None, 0
    frame.loc[frame.index[-20:], "rating"] = np.nan
    frame.loc[frame.index[-20:], "genre"] = "only in dropped rows"
    cuts = [0, 0, 500, 501, 501, 1800, len(frame) - 20, len(frame)]
    parts = [frame[a:b].astype({"genre": "category"}) for a, b in pairwise(cuts)]
    formula = "rating ~ x + genre + (1 | user) + (1 | item)"
    found = mr.mixedlm(formula, partitions(parts), weights="w").fit()
    assert found.n_dropped > 50
    assert_close(found, mr.mixedlm(formula, frame, weights="w").fit(solver="exact"))


def test_three_factors_and_a_slope(client, ratings):
    formula = "rating ~ x + (x | user) + (1 | item) + (1 | day)"
    found = mr.mixedlm(formula, dd.from_pandas(ratings, npartitions=2)).fit()
    assert_close(found, mr.mixedlm(formula, ratings).fit(solver="exact"))


def test_one_factor_by_groups(client, ratings):
    options = {"groups": "user", "re_formula": "x"}
    found = mr.mixedlm("rating ~ np.exp(x) + C(day)", dd.from_pandas(ratings, npartitions=5), **options)
    assert_close(found.fit(), mr.mixedlm("rating ~ np.exp(x) + C(day)", ratings, **options).fit())


def test_moments_through_a_staged_shuffle(client, ratings, monkeypatch):
    monkeypatch.setattr(cluster, "_MOST_ROWS_PER_SHARD", 400)
    monkeypatch.setattr(cluster, "_FAN_OUT", 3)
    formula = "rating ~ x + (1 | user) + (1 | item) + (1 | day:genre)"
    found = mr.moments(formula, dd.from_pandas(ratings, npartitions=6), weights="w").fit()
    assert_same_moments(found, mr.moments(formula, ratings, weights="w").fit())


def test_small_partitions_are_joined(client, ratings):
    for formula in (CROSSED, f"{CROSSED} + x"):
        model = mr.moments(formula, dd.from_pandas(ratings, npartitions=30), weights="w")
        assert len(model.problem.rows.map(len)) == 4
        assert_same_moments(model.fit(), mr.moments(formula, ratings, weights="w").fit())


def test_a_chosen_order_of_categories_sets_the_reference(client, ratings):
    frame = ratings.astype({"genre": pd.CategoricalDtype(["war", "comedy", "drama"])})
    war, rest = frame[frame.genre == "war"].copy(), frame[frame.genre != "war"]
    war["genre"] = war.genre.cat.remove_unused_categories()
    formula = "rating ~ genre + (1 | user)"
    assert_same_moments(mr.moments(formula, partitions([war, rest])).fit(), mr.moments(formula, frame).fit())


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_keep_their_ids(client, ratings, tmp_path, suffix):
    frame = ratings.astype({"user": str, "item": str})
    frame.loc[2000::9, "item"] = "007"  # only the last file's IDs cannot be numbers
    for number, start in enumerate(range(0, len(frame), 1000)):
        write = getattr(frame[start : start + 1000], f"to_{suffix}")
        write(tmp_path / f"{number}.{suffix}", index=False)
    for name in ("+", "9"):  # files without rows, first and last
        getattr(frame[:0], f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    found = mr.moments(CROSSED, read_partitioned(tmp_path / f"*.{suffix}")).fit()
    local = mr.moments(CROSSED, frame).fit()
    assert {"007", "7"} <= set(found.effects("item").index)
    pd.testing.assert_series_equal(found.raw_variances, local.raw_variances, rtol=1e-8)


def test_parquet_is_cut_between_row_groups(client, ratings, tmp_path, monkeypatch):
    monkeypatch.setattr("mixedrec.data.distributed._ROWS_PER_PARTITION", 1000)
    ratings.to_parquet(tmp_path / "all.parquet", row_group_size=500)
    (tmp_path / "_SUCCESS").touch()
    data = read_partitioned(tmp_path)
    assert data.npartitions == 3
    pd.testing.assert_series_equal(data.x.compute(), ratings.x)


def test_results_work_without_gathering(client, ratings):
    data = dd.from_pandas(ratings, npartitions=3)
    found, exact = mr.mixedlm(CROSSED, data).fit(), mr.mixedlm(CROSSED, ratings).fit()
    for group in ("user", "item"):
        pd.testing.assert_frame_equal(found.effects(group), exact.effects(group), rtol=0.03, atol=2e-3)
    pd.testing.assert_frame_equal(found.coef_table(), exact.coef_table(), rtol=0.03, atol=1e-9)
    assert "Intercept" in str(found.summary())
    found.remove_data()
    client.close()
    assert "Intercept" in str(found.summary())


def test_a_saved_fit_predicts_alike(client, ratings, tmp_path):
    found = mr.mixedlm(CROSSED, dd.from_pandas(ratings, npartitions=3)).fit()
    found.save(tmp_path / "model.mixedrec")
    pd.testing.assert_series_equal(
        mr.load(tmp_path / "model.mixedrec").predict(ratings), found.predict(ratings)
    )


def test_predictions_are_lazy_and_match(client, ratings):
    fit = mr.mixedlm("rating ~ np.exp(x) + genre + (1 | user) + (1 | item)", ratings).fit()
    new = ratings.drop(columns="rating").assign(user=ratings.user + 100, x=ratings.x.mask(ratings.day == 0))
    data = partitions([new[:10], new[:0], new[10:]])
    for options in ({}, {"random": False}, {"bounds": (3, 4)}):
        lazy = fit.predict(data, **options)
        assert isinstance(lazy, dd.Series)
        pd.testing.assert_series_equal(lazy.compute(), fit.predict(new, **options))
    with pytest.raises(mr.MixedrecError, match="no column 'item'"):
        fit.predict(data.drop(columns="item"))


def test_shards_are_even_and_released(client, ratings):
    model = mr.mixedlm(CROSSED, dd.from_pandas(ratings, npartitions=5))
    shards, _ = model.problem.rows.by_level(0, model.problem.sums.counts[0])
    sizes = shards.map(len)
    assert sum(sizes) == len(ratings) and max(sizes) < 0.52 * len(ratings)
    assert len({holders[0] for holders in client.who_has(shards.futures).values()}) == 2
    del model, shards
    gc.collect()
    deadline = time.monotonic() + 20
    while any(held := client.run(lambda dask_worker: len(dask_worker.data)).values()):
        assert time.monotonic() < deadline, held
        time.sleep(0.05)
        gc.collect()


def test_losing_a_worker_changes_no_digit(client, ratings, tmp_path, monkeypatch):
    ratings.to_parquet(tmp_path / "all.parquet", row_group_size=500)
    data = dd.read_parquet(tmp_path / "all.parquet", split_row_groups=True)
    calm = mr.mixedlm(CROSSED, data).fit()
    model = mr.mixedlm(CROSSED, data)
    plain_sum, products, stopped = cluster.ClusterShards.sum, [], []

    def sum_with_a_loss(shards, function, *args, **options):
        products.extend([function] * (function.__name__ == "_through"))
        if len(products) == 10 and not stopped:
            stopped.extend(client.who_has(shards.futures[:1])[shards.futures[0].key])
            for pid in client.run(os.getpid, workers=stopped).values():
                psutil.Process(pid).kill()
        return plain_sum(shards, function, *args, **options)

    monkeypatch.setattr(cluster.ClusterShards, "sum", sum_with_a_loss)
    found = model.fit()
    assert stopped and not set(stopped) & set(client.nthreads()) and len(products) > 10
    assert found.llf == calm.llf
    pd.testing.assert_series_equal(found.params, calm.params, check_exact=True)


def test_reweighting_on_the_cluster_matches_weights_in_one_process(client, ratings):
    from mixedrec.solver.likelihood.fit import fit_gaussian

    formula = "rating ~ x + (1 | user) + (1 | item)"
    problem = mr.mixedlm(formula, dd.from_pandas(ratings, npartitions=5)).problem
    found = fit_gaussian(problem.reweighted(lambda rows: 1 + rows.x[:, 1] ** 2, lambda rows: 2 * rows.y))
    local = mr.mixedlm(formula, ratings.assign(rating=2 * ratings.rating), weights=1 + ratings.x**2).fit()
    assert (abs(found.beta - local.fe_params) < 0.05 * local.bse_fe).all()
    assert abs(found.llf - local.llf) < 0.01 + 4 * found.llf_se
