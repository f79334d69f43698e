#!/usr/bin/env bash
# Writes a tarball, a .deb and an .rpm to dist/ for each of ARCHES. "make package" runs it.
#
# Usage: package.sh [GO_BUILD_FLAG...]
set -euo pipefail
umask 022

declare -A machines=([amd64]=x86_64 [arm64]=aarch64)
read -ra arches <<<"${ARCHES:?}"
build_flags=("$@")
host=$(go env GOHOSTARCH)
: "${VERSION:?}"
version=${VERSION#v}
stage=dist/stage

fail() {
  printf 'error: %s\n' "$1" >&2
  exit 1
}

# compiler prints a C compiler that builds for an architecture, if there is one.
compiler() {
  local machine=${machines[$1]:-$(uname -m)} candidate
  for candidate in "${CC:-gcc}" gcc "$machine-linux-gnu-gcc"; do
    # Unquoted, since CC may hold flags.
    if [[ $($candidate -dumpmachine 2>/dev/null) == "$machine"-* ]]; then
      printf '%s\n' "$candidate"
      return
    fi
  done
}

build() {
  local cc cgo=${CGO_ENABLED:-1}
  cc=$(compiler "$1")
  if [[ -z $cc ]]; then
    echo "warning: no C compiler for $1, so that build has no NVML; name one in CC" >&2
    cgo=0
  fi
  CC=$cc CGO_ENABLED=$cgo GOOS=linux GOARCH=$1 go build "${build_flags[@]}" -o "$2" .
}

# stage_files PREFIX BINARY
stage_files() {
  rm -rf $stage
  DESTDIR=$stage PREFIX=$1 SYSCONFDIR=/etc packaging/files.sh install "$2" bin/whorl
}

command -v nfpm >/dev/null || fail 'nfpm is not on PATH; run "go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0"'
[[ $version =~ ^[0-9][0-9A-Za-z.+-]*$ ]] || fail "\"$VERSION\" cannot be a package's version; give one like VERSION=1.2.3"
for arch in "${arches[@]}"; do
  [[ -n ${machines[$arch]:-} ]] || fail "ARCHES takes amd64 and arm64, not \"$arch\""
done

# To dpkg and rpm, 1.0.0~rc1 is before 1.0.0, and 1.0.0+3.gabcdef is after it.
PACKAGE_VERSION=$(sed -E 's/-([0-9]+)-g/+\1.g/; s/-dirty$/+dirty/; s/-/~/g' <<<"$version")
export PACKAGE_VERSION

build "$host" bin/whorl
for arch in "${arches[@]}"; do
  binary=bin/whorl
  if [[ $arch != "$host" ]]; then
    binary=bin/whorl-$arch
    build "$arch" "$binary"
  fi

  stage_files /usr "$binary"
  for format in deb rpm; do
    PACKAGE_ARCH=$arch nfpm package -f packaging/nfpm.yaml -p $format -t dist
  done

  stage_files /usr/local "$binary"
  name=whorl-$version-linux-$arch
  mv $stage/usr/local "$stage/$name"
  mv $stage/etc "$stage/$name"
  tar -czf "dist/$name.tar.gz" --sort=name --owner=0 --group=0 --numeric-owner -C $stage "$name"
  echo "created tarball: dist/$name.tar.gz"
done
rm -rf $stage
(cd dist && sha256sum -- *.tar.gz *.deb *.rpm >SHA256SUMS)
