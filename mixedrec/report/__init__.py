"""One content model, written as HTML, Markdown or LaTeX. Calling this module writes a model's report."""

import sys
from types import ModuleType

from mixedrec.report.build import of_votes, report
from mixedrec.report.models import table
from mixedrec.report.writers import Document, check_path

__all__ = ["Document", "check_path", "of_votes", "report", "table"]


class _CallableModule(ModuleType):
    """Importing the subpackage binds ``mixedrec.report`` to it, so it has to act as the function too."""

    __call__ = staticmethod(report)


sys.modules[__name__].__class__ = _CallableModule
__doc__ = report.__doc__ or ""
