#!/usr/bin/env bash
# ./run_all.sh           a small offline sweep on digits, and its report, in demo/
# ./run_all.sh test      the tests
# ./run_all.sh paper     the papers' grids, resumably, and their report, in results/
# ./run_all.sh results   rebuilds results/ from the reference runs
# Further arguments go to pytest or to `facil-lt sweep`.
set -euo pipefail
cd "$(dirname "$0")"

job=${1:-demo}
case $job in
  demo | test | paper | results) shift $(($# > 0)) ;;
  *) sed -n '2,6s/^# //p' "$0" >&2 && exit 2 ;;
esac

[ -x .venv/bin/pip ] || "${PYTHON:-$(command -v "python$(cat .python-version)" || echo python3)}" -m venv .venv
.venv/bin/python -c 'import sys; sys.exit(sys.version_info < (3, 14))' ||
  { echo "$PWD/.venv has a Python older than 3.14. Delete it, and run this again with a newer one." >&2 && exit 1; }
wanted=$(cat pyproject.toml requirements.txt | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
  echo "Installing into .venv; PyTorch is a large download." >&2
  .venv/bin/pip install --quiet --disable-pip-version-check --editable '.[test]'
  echo "$wanted" >.venv/installed
fi
export PATH="$PWD/.venv/bin:$PATH"

case $job in
  test) exec pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile "$@" ;;
  results) exec facil-lt report --reference "$@" ;;
  demo) results=demo ;;
  paper) results=results ;;
esac

[ "$job" = demo ] || facil-lt sweep --grid paper --results $results --dry-run "$@"
case " $* " in *" --dry-run "*) [ "$job" = demo ] || exit 0 ;; esac
# A failed run still leaves the others worth reporting.
status=0
facil-lt sweep --grid "$job" --results $results "$@" || status=$?
facil-lt report --results $results $([ "$job" = demo ] || echo --reference)
exit $status
