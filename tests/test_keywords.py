import pytest

import mixedrec as mr

RATINGS = ("rating ~ (1 | user)", mr.simulate(users=10, items=10, ratings=50))


@pytest.mark.parametrize("name", ["ols", "moments", "latent", "compare", "report", "pairwise"])
def test_an_argument_that_a_function_lacks_is_refused_by_name(name):
    given = (RATINGS[1], "user", "item", "rating") if name == "pairwise" else RATINGS
    with pytest.raises(mr.MixedrecError, match=r"noise.*mr\.mixedlm"):
        getattr(mr, name)(*given, noise="(1 | user)")
    with pytest.raises(mr.MixedrecError, match=f"mr.{name} has no argument wieghts"):
        getattr(mr, name)(*given, wieghts="w")
