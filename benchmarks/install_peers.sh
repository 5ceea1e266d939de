#!/bin/sh
# Install the peers into benchmarks/.peers, where the benchmark looks for them. Arguments, if any, are
# a command to run afterwards:  benchmarks/install_peers.sh python -m benchmarks.run
set -eu
peers="$(cd "$(dirname "$0")" && pwd)/.peers"

if [ -z "${RSCRIPT:-}" ] && [ ! -x "$peers/r/bin/Rscript" ]; then
    conda="$(command -v micromamba || command -v mamba || command -v conda)" || {
        echo "Install micromamba, or set RSCRIPT to an R that has lme4, lmerTest, glmmTMB, ordinal and jsonlite." >&2
        exit 1
    }
    "$conda" create --yes --prefix "$peers/r" --override-channels --channel conda-forge \
        r-lme4 r-lmertest r-pbkrtest r-emmeans r-glmmtmb r-ordinal r-nlme r-jsonlite
fi
"${PYTHON:-python}" -m pip install --quiet --upgrade --target "$peers/python" \
    gpboost mixedlm glmm scikit-surprise myfm cmfrec choix evalica
# The first release, which the awkward shapes are timed against.
mkdir -p "$peers/released"
git -C "$peers/../.." archive 29c8350 mixedrec | tar -x -C "$peers/released"
exec "$@"
