"""Rerun the R scripts: ``python -m tests.reference.regenerate [SCRIPT ...]``, by default all of `SCRIPTS`.

Needs Rscript (on PATH, or named by RSCRIPT) with lme4, lmerTest, pbkrtest, emmeans, ordinal,
glmmTMB and jsonlite.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.reference import datasets, stored
from tests.reference.contrast_cases import CONTRASTS
from tests.reference.generalized_cases import GENERALIZED

SCRIPTS = {
    "lme4_fits": {
        name: {"data": data, "formula": formula, "weights": None}
        for name, (data, formula) in stored.LME4.items()
    },
    "inference": stored.INFERENCE,
    "generalized": GENERALIZED,
    "contrasts": CONTRASTS,
}


def regenerate(script):
    cases = SCRIPTS[script]
    with tempfile.TemporaryDirectory() as folder:
        for name in {case["data"] for case in cases.values()}:
            frame = datasets.load(name)
            frame.to_csv(Path(folder, f"{name}.csv"), index=False)
            classes = ["numeric" if dtype.kind == "f" else "character" for dtype in frame.dtypes]
            Path(folder, f"{name}.classes").write_text("\n".join(classes) + "\n")
        Path(folder, "cases.json").write_text(json.dumps(cases))
        command = [os.environ.get("RSCRIPT", "Rscript"), f"{script}.R", folder, f"{script}.json"]
        subprocess.run(command, cwd=stored.FOLDER, check=True)


if __name__ == "__main__":
    for script in sys.argv[1:] or SCRIPTS:
        regenerate(script)
