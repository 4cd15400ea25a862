#!/usr/bin/env bash
# Installs the committed Spinal as a stranger would, and runs the demos from a read-only copy. Then it adds the
# extras, and loads the library of each.
# Usage: tools/check_install.sh wheel|git [PYTHON]. Under root it works as nobody, who must be able to run PYTHON.
# EXTRAS chooses the extras. By default they are all that need no torch, which is a download of gigabytes.
set -euo pipefail
source=$1 python=${2:-python3} extras=${EXTRAS:-gamepad,gpio,ray,unitree}
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
git clone --quiet "$(dirname "$0")/.." "$work/clone"
git -C "$work/clone" ls-files spinal >"$work/files"
user=(env -u PYTHONPATH -u XDG_CACHE_HOME -u XDG_STATE_HOME -u XDG_RUNTIME_DIR HOME="$work" PIP_QUIET=1
  ORT_DISABLE_TELEMETRY=1)
if [ "$(id -u)" = 0 ]; then
  chown -R nobody "$work"
  user=(setpriv --reuid=nobody --regid=nogroup --clear-groups "${user[@]}")
fi
cd "$work"
"${user[@]}" "$python" -m venv venv
if [ "$source" = wheel ]; then
  "${user[@]}" venv/bin/pip wheel --no-deps ./clone
  url=file://$(realpath spinal-*.whl)
else
  url=git+file://localhost$work/clone  # an older pip refuses a URL without a host
fi
"${user[@]}" venv/bin/pip install "spinal @ $url"
chmod -R a-w venv
"${user[@]}" venv/bin/python - <<'PYTHON'
import importlib.util, json, pathlib, subprocess, sys

import spinal

assert importlib.util.find_spec("torch") is None
packages = pathlib.Path(spinal.__file__).parents[1]
names = pathlib.Path("files").read_text().splitlines()
missing = [name for name in names if not (packages / name).is_file()]
assert not missing, f"not installed: {missing}"
print(f"All {len(names)} files of the package are installed")
for robot in ("quadruped", "arm", "manipulator"):
    line = ["venv/bin/spinal", "demo", robot, "--duration", "3", "--json"]
    result = json.loads(subprocess.run(line, stdout=subprocess.PIPE, stdin=subprocess.DEVNULL).stdout)
    assert result["stop_cause"] is None and pathlib.Path(result["report"]).is_file(), result
    print(f"Python {sys.version.split()[0]}: the {robot} ran at {result['servo_hz']:.0f} Hz")
PYTHON

chmod -R u+w venv
"${user[@]}" venv/bin/pip install "spinal[$extras] @ $url"
"${user[@]}" venv/bin/pip check
"${user[@]}" venv/bin/python - "$extras" <<'PYTHON'
import importlib.metadata, importlib.util, subprocess, sys

LOADERS = {
    "export": "import spinal.policies.networks.torch_module",
    "gamepad": "from spinal.drivers.inputs.gamepad_sdl import sdl2; sdl2.SDL_GetPlatform()",
    "gpio": "import gpiod.line",
    "ray": "import ray",
    "train": "import spinal.training.arm.dqn, spinal.training.quadruped.recipe",
    "unitree": "from spinal.drivers.links.unitree import cyclone; cyclone.load()",
}
declared = set(importlib.metadata.metadata("spinal").get_all("Provides-Extra")) - {"dev", "docs"}
assert declared == set(LOADERS), f"add a check for each extra: {declared ^ set(LOADERS)}"
extras = sys.argv[1].split(",")
for extra in extras:
    subprocess.run([sys.executable, "-c", LOADERS[extra]], check=True)
    print(f"The extra {extra} loads")
assert bool(importlib.util.find_spec("torch")) == bool({"export", "train"} & set(extras))
PYTHON
