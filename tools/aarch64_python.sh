#!/usr/bin/env bash
# Makes FOLDER/bin/python: an aarch64 Python under qemu-user, with Spinal's dependencies and the test tools.
# Usage: tools/aarch64_python.sh FOLDER [PYTHON]. It needs Debian's apt, and installs nothing outside FOLDER.
set -euo pipefail
folder=$(realpath -m "$1") python=${2:-python3}
project=$(realpath "$(dirname "$0")/..")
root=$folder/root
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Download packages of one architecture with all that they depend on, and unpack them into a folder.
unpack() {
  local architecture=$1 target=$2 state package
  shift 2
  state=$(mktemp -d -p "$work")
  mkdir -p "$state/lists/partial" "$state/archives/partial" "$target"
  touch "$state/status"
  local apt=(apt-get -qq -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "$@"
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$target"; done
}

unpack "$(dpkg --print-architecture)" "$folder/qemu" qemu-user-static
unpack arm64 "$root" python3 libstdc++6 libgomp1 libddsc0debian

# qemu looks for each path under the root first. Without this file it shows the host's processor, on which
# onnxruntime crashes. The numbers are those of the Cortex-A76 in a Raspberry Pi 5.
mkdir -p "$root/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
  printf '%s\t: %s\n' processor "$core" \
    Features 'fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp' \
    'CPU implementer' 0x41 'CPU architecture' 8 'CPU variant' 0x4 'CPU part' 0xd0b 'CPU revision' 1
  echo
done >"$root/proc/cpuinfo"

version=$(readlink "$root/usr/bin/python3")
version=${version#python}
glibc_minor=$(grep -aoP 'release version 2\.\K\d+' "$(find "$root" -name libc.so.6)")
platforms=(--platform manylinux2014_aarch64)
for minor in $(seq 17 "$glibc_minor"); do platforms+=(--platform "manylinux_2_${minor}_aarch64"); done
# Only Spinal's metadata is installed. Its code comes from the clone.
mkdir "$work/spinal"
cp "$project"/{pyproject.toml,README.md,LICENSE} "$work/spinal"
packages=$folder/lib/python$version/site-packages
rm -rf "$packages"
"$python" -m pip install --quiet --only-binary :all: --python-version "$version" "${platforms[@]}" \
  --target "$packages" "$work/spinal[gamepad,gpio]" pytest hypothesis psutil

# `-0` makes this script `sys.executable`, so child processes need no binfmt handler.
mkdir -p "$folder/bin"
echo "home = $root/usr/bin" >"$folder/pyvenv.cfg"
cat >"$folder/bin/python" <<WRAPPER
#!/bin/sh
export CYCLONEDDS_HOME="$root/usr"
exec "$folder/qemu/usr/bin/qemu-aarch64-static" -cpu cortex-a76 -L "$root" -0 "$folder/bin/python" \\
  "$root/usr/bin/python3" "\$@"
WRAPPER
chmod +x "$folder/bin/python"
