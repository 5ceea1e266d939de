"""Format 2 of saved models, which docs/saving.md defines. Its keys are fixed, whatever classes are called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixedrec.errors import MixedrecError
from mixedrec.estimators.record import Record
from mixedrec.estimators.saving.archive import write_archive
from mixedrec.estimators.traits import LevelTraits
from mixedrec.estimators.uncertainty import EffectErrors, VarianceErrors
from mixedrec.formula import Spec
from mixedrec.formula.saving.values import dump, restore
from mixedrec.solver import (
    Array,
    Binomial,
    Family,
    Gaussian,
    Membership,
    NegativeBinomial,
    Noise,
    Ordinal,
    Poisson,
    Taste,
)

FORMAT = 2
# The "fit" part of a file, with its arrays in place.
Tree = dict[str, Any]
# The field of `Noise` for each key of "noise".
_NOISE_KEYS = {
    "coefficients": "coefficients",
    "covariance": "covariance",
    "average_columns": "centre",
    "shape": "shape",
    "log_shape_se": "log_shape_se",
    "level_df": "df",
    "level_squares": "squares",
    "level_columns": "level_x",
}
# By name: each family's class, and its field for each key of "parameters".
_FAMILIES: dict[str, tuple[Any, dict[str, str]]] = {
    "gaussian": (Gaussian, {"residual_variance": "scale"}),
    "ordinal": (Ordinal, {"thresholds": "thresholds"}),
    "binomial": (Binomial, {}),
    "poisson": (Poisson, {}),
    "negative_binomial": (NegativeBinomial, {"dispersion": "dispersion"}),
}


@dataclass(frozen=True, eq=False)
class Contents:
    """All that a mixed or moments model has without its rows. See `Fitted` for the parts."""

    record: Record
    level_covariances: Sequence[Array]
    level_traits: Sequence[LevelTraits | None]
    effect_errors: EffectErrors | None
    variance_errors: VarianceErrors | None
    notes: Sequence[str]


def write(path: str | PathLike[str], spec: Spec, tree: Tree) -> None:
    state, arrays = spec.to_state()
    document = {"program": "mixedrec", "format": FORMAT, "spec": state, "fit": _pack(tree, "fit", arrays)}
    write_archive(path, document, arrays)


def _pack(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """Return JSON, moving each array into `arrays` under its place in the tree."""
    if isinstance(value, Mapping):
        return {key: _pack(item, f"{name}/{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_pack(item, f"{name}/{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, np.ndarray):
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}
    return {"ids": dump(value, arrays)} if isinstance(value, pd.Index) else dump(value, arrays)


def unpack(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Return the tree of a file's "fit" part."""
    match value:
        case {"array": _} | {"float": _}:
            return restore(value, arrays)
        case {"ids": ids}:
            return restore(ids, arrays)
        case dict():
            return {key: unpack(item, arrays) for key, item in value.items()}
        case list():
            return [unpack(item, arrays) for item in value]
    return value


def common_parts(
    method: str,
    nobs: int,
    n_dropped: int,
    family: Family,
    observed_range: tuple[float, float] | None,
    statistics: Mapping[str, Any],
    notes: Sequence[str],
) -> Tree:
    """Return the parts that the files of all estimators have."""
    parameters = {key: getattr(family, name) for key, name in _FAMILIES[family.name][1].items()}
    categories = family.categories if isinstance(family, Ordinal) else None
    return {
        "method": method,
        "family": {"name": family.name, "link": family.link},
        "rows": {"used": nobs, "dropped": n_dropped},
        "response": {"range": observed_range, "categories": categories},
        "parameters": parameters,
        "noise": None,
        "latent": None,
        "statistics": statistics,
        "notes": list(notes),
    }


def read_family(tree: Tree) -> Family:
    """Also refuse a model with parts that this version would ignore, and so predict wrongly without."""
    kind, link = tree["family"]["name"], tree["family"]["link"]
    build, fields = _FAMILIES.get(kind, (None, {}))
    known = build is not None and link in getattr(build, "links", ("identity",))
    unknown = [f"the {kind} family with the {link} link"] * (not known)
    known_noise = tree["noise"] is None or (build is Gaussian and set(tree["noise"]) == set(_NOISE_KEYS))
    unknown += ["a noise part"] * (not known_noise)
    unknown += ["a latent part"] * (tree["latent"] is not None and tree["method"] != "latent")
    unknown += [f"the parameter {name}" for name in tree["parameters"] if name not in fields]
    if build is None or unknown:
        raise MixedrecError(f"it has {unknown[0]}, which this version cannot use. Upgrade mixedrec.")
    values = {name: tree["parameters"][key] for key, name in fields.items()}
    if build is Ordinal:
        values["categories"] = checked(tree["response"]["categories"], (len(values["thresholds"]) + 1,))
    ordered = (np.diff(values.get(name, ())) > 0 for name in ("categories", "thresholds"))
    if not (all(own.all() for own in ordered) and values.get("dispersion", 1) > 0):
        raise ValueError("impossible estimates")
    return build(link=link, **values)


def read_range(tree: Tree) -> tuple[float, float] | None:
    if tree["response"]["range"] is None:
        return None
    low, high = map(float, tree["response"]["range"])
    return low, high


def checked(array: Any, shape: tuple[int, ...], kinds: str = "f") -> Any:
    """Return a finite array of this shape, or raise the ValueError that marks a damaged file."""
    if array.shape != shape or array.dtype.kind not in kinds or not np.isfinite(array).all():
        raise ValueError("the estimates do not match the formula")
    return array


def from_contents(contents: Contents) -> Tree:
    record, errors, variances = contents.record, contents.effect_errors, contents.variance_errors
    sizes = record.nobs, record.n_dropped, record.family, record.observed_range
    tree = common_parts(record.method, *sizes, record.facts, contents.notes)
    tree["noise"] = record.noise and {key: getattr(record.noise, name) for key, name in _NOISE_KEYS.items()}
    tree["predicts_random"] = record.random_by_default
    tree["fixed"] = {"columns": record.kept, "estimates": record.beta, "covariance": record.cov_beta}
    tree["factors"] = [
        {
            "covariance": record.covariances[f],
            "effects": record.effects[f],
            "effect_covariances": contents.level_covariances[f],
            "counts": record.counts[f],
            "folded_in": record.n_folded[f] if record.n_folded else 0,
            "traits": traits
            and {
                "raw_means": traits.raw_means,
                "weights": traits.weights,
                "x": traits.x,
                "offset": traits.offset,
                "components": traits.components,
                "z": [{"factor": g, "levels": z.codes, "values": z.values} for g, z in traits.z.items()],
            },
        }
        for f, traits in enumerate(contents.level_traits)
    ]
    if taste := record.taste:
        tree["latent"] = {
            "means": taste.means,
            "variances": taste.variances,
            "unseen_effects": taste.unseen_effects,
            "unseen_covariances": taste.unseen_covariances,
            "folded_covariances": taste.folded_covariances,
            "explained": taste.explained,
            "unresolved": taste.unresolved,
            "error_limits": taste.error_limits,
        }
    tree["effect_errors"] = errors and {
        "fixed": errors.fixed_root,
        "shared": errors.shared,
        "own": {"values": errors.own.data, "columns": errors.own.indices, "row_starts": errors.own.indptr},
        "exact": errors.exact,
    }
    tree["variance_errors"] = variances and {
        "derivatives": variances.derivatives,
        "row_information": variances.row_information,
        "covariance": variances.covariance,
        "df_floor": variances.df_floor,
        "fixed_derivatives": variances.fixed_derivatives,
        "fixed_covariance": variances.fixed_covariance,
    }
    return tree


def to_contents(spec: Spec, tree: Tree) -> Contents:
    """Undo `from_contents`, checking every part against the formula."""
    fixed, p = tree["fixed"], len(tree["fixed"]["columns"])
    factors = [
        (own, len(f.levels), len(f.names)) for own, f in zip(tree["factors"], spec.random, strict=True)
    ]
    record = Record(
        method=tree["method"],
        spec=spec,
        kept=checked(fixed["columns"], (p,), "iu"),
        beta=checked(fixed["estimates"], (p,)),
        cov_beta=checked(fixed["covariance"], (p, p)),
        family=read_family(tree),
        covariances=tuple(checked(own["covariance"], (k, k)) for own, _, k in factors),
        effects=tuple(checked(own["effects"], (n, k)) for own, n, k in factors),
        counts=tuple(checked(own["counts"], (n,), "iu") for own, n, _ in factors),
        nobs=tree["rows"]["used"],
        n_dropped=tree["rows"]["dropped"],
        random_by_default=tree["predicts_random"],
        observed_range=read_range(tree),
        n_folded=tuple(int(own["folded_in"]) for own, _, _ in factors),
        facts=tree["statistics"],
        noise=_noise(spec, tree["noise"]),
        taste=_taste(tree, [n for _, n, _ in factors]) if tree["method"] == "latent" else None,
    )
    in_order = (np.diff(record.kept, prepend=-1, append=spec.fixed.width) > 0).all()
    if not (record.scale >= 0 and record.nobs > 0 and in_order):
        raise ValueError("impossible estimates")
    return Contents(
        record,
        [checked(own["effect_covariances"], (n, k, k)) for own, n, k in factors],
        [own["traits"] and _traits(record, own["traits"], n) for own, n, _ in factors],
        tree["effect_errors"] and _effect_errors(record, tree["effect_errors"]),
        tree["variance_errors"] and _variance_errors(record, tree["variance_errors"]),
        tree["notes"],
    )


def _taste(tree: Tree, sizes: Sequence[int]) -> Taste:
    part = tree["latent"]
    rank = part["means"][0].shape[1]
    means, variances = (
        tuple(checked(own, (n + 1, rank)) for own, n in zip(part[name], sizes, strict=True))
        for name in ("means", "variances")
    )
    effects = tuple(checked(np.array(part["unseen_effects"]), (2,)).tolist())
    covariances = tuple(checked(part["unseen_covariances"][f], (rank + 1, rank + 1)) for f in (0, 1))
    folded = tuple(
        checked(own, (factor["folded_in"], rank + 1, rank + 1))
        for own, factor in zip(part["folded_covariances"], tree["factors"], strict=True)
    )
    sizes_of_taste = float(part["explained"]), float(part["unresolved"])
    return Taste(
        means, variances, effects, covariances, folded, *sizes_of_taste, checked(part["error_limits"], (30,))
    )


def _noise(spec: Spec, part: Tree | None) -> Noise | None:
    if spec.noise is None and part is None:
        return None
    if spec.noise is None or part is None:
        raise ValueError("the noise does not match the formula")
    noise, k = Noise(**{name: part[key] for key, name in _NOISE_KEYS.items()}), spec.noise.columns.width
    n = 0 if spec.noise.factor is None else len(spec.random[spec.noise.factor].levels)
    shapes = {"coefficients": (k,), "covariance": (k, k), "centre": (k,), "df": (n,), "squares": (n,)}
    for name, shape in (shapes | {"level_x": (n, k if n else 0)}).items():
        checked(getattr(noise, name), shape)
    if not (noise.shape > 0 and (noise.df >= 0).all() and (noise.squares >= 0).all()):
        raise ValueError("impossible estimates")
    return noise


def _traits(record: Record, part: Tree, n: int) -> LevelTraits:
    z = {}
    for own in part["z"]:
        size, k = record.effects[own["factor"]].shape
        z[own["factor"]] = Membership(checked(own["levels"], (n,), "i"), checked(own["values"], (n, k)))
        if not -1 <= own["levels"].min() <= own["levels"].max() < size:
            raise ValueError("a level that does not exist")
    x = checked(part["x"], (n, record.spec.fixed.width))
    offset = checked(part["offset"], (n,)) if record.spec.offsets.width else None
    components = None if part.get("components") is None else checked(part["components"], (n,), "iu")
    return LevelTraits(part["raw_means"].reshape(n), checked(part["weights"], (n,)), x, z, offset, components)


def _effect_errors(record: Record, part: Tree) -> EffectErrors:
    p, size, own = len(record.beta), sum(effects.size for effects in record.effects), part["own"]
    matrix = sparse.csr_array((own["values"], own["columns"], own["row_starts"]), shape=(size, size))
    matrix.check_format()
    shared = checked(part["shared"], (size, max(part["shared"].shape[1], p)))
    return EffectErrors(checked(part["fixed"], (p, p)), shared, matrix, part["exact"])


def _variance_errors(record: Record, part: Tree) -> VarianceErrors:
    p, m, shapes = len(record.beta), len(part["covariance"]) - 1, [g.shape for g in record.covariances]
    return VarianceErrors(
        [checked(own, (m, *shape)) for own, shape in zip(part["derivatives"], shapes, strict=True)],
        [checked(own, shape) for own, shape in zip(part["row_information"], shapes, strict=True)],
        checked(part["covariance"], (m + 1, m + 1)),
        float(part["df_floor"]),
        checked(part["fixed_derivatives"], (m + 1, p, p)),
        checked(part["fixed_covariance"], (m + 1, m + 1)),
    )
