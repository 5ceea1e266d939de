"""Reading a file of any format as the tree of the present one."""

from __future__ import annotations

from os import PathLike

from mixedrec.errors import MixedrecError
from mixedrec.estimators.saving import format1, format2
from mixedrec.estimators.saving.archive import read_archive
from mixedrec.formula import Spec
from mixedrec.formula.saving.migration import spec_state_from_format1


def read_tree(path: str | PathLike[str]) -> tuple[Spec, format2.Tree]:
    document, arrays = read_archive(path)
    version = document["format"]
    if document["program"] != "mixedrec" or version < 1:
        raise ValueError("unknown format")
    if version > format2.FORMAT:
        raise MixedrecError(
            f"it has format {version}, and this version reads {format2.FORMAT}. Upgrade mixedrec."
        )
    if version == 1:
        spec = Spec.from_state(spec_state_from_format1(document["spec"], arrays), arrays)
        return spec, format1.migrate(spec, document["fit"], arrays)
    return Spec.from_state(document["spec"], arrays), format2.unpack(document["fit"], arrays)
