# Installs what is missing, saying what it runs. Sourced by scripts/demo and scripts/test.
# shellcheck shell=bash

PATH="$PATH:/usr/sbin:/sbin"

run() {
  echo "+ $*" >&2
  "$@"
}

fail() {
  echo "error: $*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

as_root() {
  if [ "$(id -u)" = 0 ]; then
    run "$@"
  elif has sudo; then
    run sudo "$@"
  else
    fail "there is no sudo here; run this as root, and try again: $*"
  fi
}

is_installed() {
  case $1 in
    postgresql)
      # The server's packages keep it off PATH.
      has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
        compgen -G '/usr/pgsql-*/bin/initdb' >/dev/null ||
        compgen -G '/opt/homebrew/opt/postgresql*/bin/initdb' >/dev/null ||
        compgen -G '/usr/local/opt/postgresql*/bin/initdb' >/dev/null
      ;;
    python3-venv) find_python >/dev/null ;;
    nodejs) has node ;;
    *) has "$1" ;;
  esac
}

# Takes Debian's names for the packages.
install_programs() {
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  if [ ${#missing[@]} = 0 ]; then
    return
  elif has apt-get; then
    install_with_apt "${missing[@]}"
  elif has brew; then
    install_with_brew "${missing[@]}"
  else
    fail "neither apt-get nor brew is here; install these, and try again: ${missing[*]}"
  fi
}

# Costbook starts servers of its own, so the packages' system services are neither started now
# (policy-rc.d is Debian's way to say so) nor left to start at boot.
install_with_apt() (
  policy=/usr/sbin/policy-rc.d
  as_root apt-get update -qq
  if [ ! -e $policy ]; then
    trap 'as_root rm -f $policy' EXIT
    as_root sh -c "printf '#!/bin/sh\nexit 101\n' >$policy && chmod 755 $policy"
  fi
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
  for package in "$@"; do
    if has systemctl && systemctl is-enabled --quiet "$package" 2>/dev/null; then
      as_root systemctl disable --quiet "$package"
    fi
  done
)

install_with_brew() {
  local package
  for package in "$@"; do
    case $package in
      postgresql) run brew install postgresql@17 ;;
      python3-venv) run brew install python ;;
      nodejs | npm) run brew install node ;;
      chromium) run brew install --cask chromium ;;
      *) run brew install "$package" ;;
    esac
  done
}

find_python() {
  local python
  for python in .venv/bin/python python3 python3.14 python3.13 python3.12 python3.11; do
    if $python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo $python
      return
    fi
  done
  return 1
}

# Takes the extras, with commas between them.
install_costbook() {
  local python wanted stamp=.venv/installed-$1
  wanted="$PWD $(cat pyproject.toml constraints.txt | cksum)"
  if [ -x .venv/bin/python ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then
    return
  fi
  python=$(find_python) || fail "Costbook needs Python 3.11 or newer, with its venv module"
  [ -x .venv/bin/python ] || run "$python" -m venv .venv
  [ -x .venv/bin/pip ] || run .venv/bin/python -m ensurepip --default-pip
  run .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
    --constraint constraints.txt --editable ".[$1]"
  echo "$wanted" >"$stamp"
}

# Takes the folder of a package.json. No package's own install script is run.
install_npm_packages() {
  install_programs nodejs npm
  if ! cmp -s "$1/package.json" "$1/node_modules/.installed"; then
    run npm install --prefix "$1" --no-package-lock --ignore-scripts --no-audit --no-fund
    cp "$1/package.json" "$1/node_modules/.installed"
  fi
}
