#!/bin/sh
# Sees to it that the programs which a make target runs are installed: with the argument `venv`
# Python's module for virtual environments, and with `tests` also all that the tests run.
# On Debian and its relatives it installs those that are missing. Elsewhere it names the command.
set -eu

missing='' apt='' dnf='' brew=''

# lack NAME APT_PACKAGE DNF_PACKAGE BREW_PACKAGE
lack() {
  missing="$missing $1" apt="$apt $2" dnf="$dnf $3" brew="$brew $4"
}

# need PROGRAM APT_PACKAGE DNF_PACKAGE BREW_PACKAGE
need() {
  command -v "$1" >/dev/null || lack "$@"
}

"${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || lack venv python3-venv python3-pip python
if [ "$1" = tests ]; then
  need curl curl curl curl
  need git git git git
  need openssl openssl openssl openssl
  # macOS has a `javac` that only says that no JDK is installed, so this one has to run.
  javac -version >/dev/null 2>&1 || lack javac default-jdk-headless java-latest-openjdk-devel temurin
  need mvn maven maven maven
  need kcat kcat kcat kcat
  # Debian keeps the server's programs off the PATH, but not its tool that lists them.
  command -v pg_lsclusters >/dev/null || need initdb postgresql postgresql-server postgresql
  # Debian keeps nginx in /usr/sbin, and calls Firefox by another name.
  [ -x /usr/sbin/nginx ] || need nginx nginx nginx nginx
  command -v firefox-esr >/dev/null || need firefox firefox-esr firefox firefox
  need "${KLAMM_TEST_CHROMIUM:-chromium}" chromium chromium chromium
  # Playwright drives Chromium from a Node.js of its own, which needs this library on Linux.
  "${PYTHON:-python3}" -c 'import ctypes, sys; sys.platform != "linux" or ctypes.CDLL("libatomic.so.1")' \
    2>/dev/null || lack libatomic libatomic1 libatomic ''
fi
[ -n "$missing" ] || exit 0

echo "These programs are needed, and not installed:$missing" >&2
if command -v apt-get >/dev/null; then
  sudo=''
  [ "$(id -u)" = 0 ] || sudo=sudo
  install="apt-get install -qy --no-install-recommends$apt"
  if [ -z "$sudo" ] || command -v sudo >/dev/null; then
    echo "Installing them now, with: ${sudo:+sudo }$install" >&2
    $sudo apt-get update -q
    exec $sudo env DEBIAN_FRONTEND=noninteractive $install
  fi
  echo "Run this as root, and try again: apt-get update && $install" >&2
elif command -v dnf >/dev/null; then
  echo "Run this, and try again: sudo dnf install$dnf" >&2
elif [ "$(uname)" = Darwin ]; then
  echo "Run this, and try again: brew install$brew" >&2
else
  echo "Install them, and try again. Debian's packages for them are:$apt" >&2
fi
exit 1
