#!/data/data/com.termux/files/usr/bin/sh
# Installs the daemon in Termux and has it start with the phone. Needs the apps Termux:API and Termux:Boot.
# Usage, from a copy of the repository:  sh deploy/termux/setup.sh
# It expects the kit at ~/wearfair/kit and the samples at ~/wearfair/samples.csv.
set -eu

here=$(dirname "$(realpath "$0")")
home=$HOME/wearfair

# The large libraries come built. Rust builds only pydantic-core and safetensors, and clang pycryptodome.
pkg install -y tur-repo
pkg install -y python python-numpy python-torch python-grpcio python-cryptography python-polars \
    rust build-essential libuv jq termux-api

python -m venv --system-site-packages "$home/venv"
ANDROID_API_LEVEL=$(getprop ro.build.version.sdk)
export ANDROID_API_LEVEL
# Where Termux's build of a large library does not fit, fail at once rather than compile it for hours.
"$home/venv/bin/pip" install --only-binary numpy,torch,grpcio,cryptography,polars,polars-runtime-32 \
    -r "$here/../phone-requirements.txt"
"$home/venv/bin/pip" install --no-deps 'flwr>=1.42,<1.43' "$here/../.."

mkdir -p "$home/bin" "$HOME/.termux/boot"
install -m 700 "$here/charging.sh" "$home/bin/charging"
install -m 700 "$here/wifi.sh" "$home/bin/wifi"
install -m 700 "$here/boot.sh" "$HOME/.termux/boot/wearfair"
echo "Installed. Restart the phone, or run ~/.termux/boot/wearfair now."
