#!/usr/bin/env bash
# Installs the committed Spinal as a stranger would, and runs the demo from a read-only copy.
# Usage: tools/check_install.sh wheel|git [PYTHON]. Under root it works as nobody, who must be able to run PYTHON.
set -euo pipefail
source=$1 python=${2:-python3}
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
git clone --quiet "$(dirname "$0")/.." "$work/clone"
user=(env -u PYTHONPATH -u XDG_CACHE_HOME -u XDG_STATE_HOME -u XDG_RUNTIME_DIR HOME="$work" PIP_QUIET=1)
if [ "$(id -u)" = 0 ]; then
  chown -R nobody "$work"
  user=(setpriv --reuid=nobody --regid=nogroup --clear-groups "${user[@]}")
fi
cd "$work"
"${user[@]}" "$python" -m venv venv
if [ "$source" = wheel ]; then
  "${user[@]}" venv/bin/pip wheel --no-deps ./clone
  "${user[@]}" venv/bin/pip install spinal-*.whl
else
  "${user[@]}" venv/bin/pip install "git+file://$work/clone"
fi
rm -rf clone
chmod -R a-w venv
"${user[@]}" venv/bin/python - <<'PYTHON'
import importlib.util, json, pathlib, subprocess, sys

assert importlib.util.find_spec("torch") is None
for robot in ("quadruped", "arm"):
    line = ["venv/bin/spinal", "demo", robot, "--duration", "3", "--json"]
    result = json.loads(subprocess.run(line, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL).stdout)
    assert result["stop_cause"] is None and pathlib.Path(result["report"]).is_file(), result
    print(f"Python {sys.version.split()[0]}: the {robot} ran at {result['servo_hz']:.0f} Hz")
PYTHON
