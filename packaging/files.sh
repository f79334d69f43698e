#!/bin/sh
# Installs or removes whorl's files under DESTDIR, PREFIX and SYSCONFDIR. It serves
# "make install", "make uninstall" and the staging of every package.
#
# Usage: files.sh install BINARY [NATIVE_BINARY] | files.sh uninstall
# NATIVE_BINARY prints the manual page and the completions where BINARY cannot run.
set -eu

for path in "${PREFIX:?}" "${SYSCONFDIR:?}"; do
  case $path in
  [!/]* | *[!A-Za-z0-9/._+-]*)
    printf '%s\n' "error: \"$path\" goes into the systemd unit; give PREFIX and SYSCONFDIR as absolute paths of letters, digits and /._+-" >&2
    exit 1
    ;;
  esac
done

prefix=${DESTDIR:-}$PREFIX
config=${DESTDIR:-}$SYSCONFDIR/whorl.d/whorl.hcl
program=$prefix/bin/whorl
unit=$prefix/lib/systemd/system/whorl.service
group=$prefix/lib/sysusers.d/whorl.conf
man=$prefix/share/man/man1/whorl.1.gz
bash=$prefix/share/bash-completion/completions/whorl
zsh=$prefix/share/zsh/site-functions/_whorl
fish=$prefix/share/fish/vendor_completions.d/whorl.fish
docs=$prefix/share/doc/whorl
monitoring=$prefix/share/whorl/monitoring
conditions=$prefix/share/whorl/conditions

# generate TARGET COMMAND... installs what the command prints, unless it fails.
generate() {
  target=$1
  shift
  "$@" >"$scratch/output"
  install -D -m 644 "$scratch/output" "$target"
}

install_files() {
  native=${2:-$1}
  umask 022
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT

  "$native" man >"$scratch/whorl.1"
  install -D -m 755 "$1" "$program"
  generate "$man" gzip -9nc "$scratch/whorl.1"
  generate "$bash" "$native" completion bash
  generate "$zsh" "$native" completion zsh
  generate "$fish" "$native" completion fish
  generate "$unit" sed "s|@PREFIX@|$PREFIX|; s|@SYSCONFDIR@|$SYSCONFDIR|" packaging/whorl.service.in
  install -D -m 644 packaging/sysusers.conf "$group"
  install -D -m 644 -t "$monitoring" packaging/helm/whorl/monitoring/*
  install -D -m 644 -t "$conditions" examples/conditions/*.hcl
  install -D -m 644 LICENSE "$docs/LICENSE"
  for page in docs/*.md docs/*/*.md docs/*/*/*.md; do
    install -D -m 644 "$page" "$docs/${page#docs/}"
  done

  if [ -e "$config" ] || [ -L "$config" ]; then
    printf 'Kept %s.\n' "$config"
  else
    install -D -m 644 packaging/whorl.hcl "$config"
  fi
}

case ${1:-} in
install)
  shift
  install_files "$@"
  ;;
uninstall)
  rm -f "$program" "$unit" "$group" "$man" "$bash" "$zsh" "$fish"
  rm -rf "$docs" "$monitoring" "$conditions"
  rmdir "${monitoring%/*}" 2>/dev/null || true
  printf 'Kept the config in %s, and the state.\n' "${config%/*}"
  ;;
*)
  echo 'usage: files.sh install BINARY [NATIVE_BINARY] | files.sh uninstall' >&2
  exit 2
  ;;
esac
