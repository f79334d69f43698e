# The .deb and the .rpm. package.sh sets the variables and fills dist/stage.
name: whorl
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
arch: ${PACKAGE_ARCH}
section: admin
priority: optional
maintainer: The whorl authors
license: Apache-2.0
description: |-
  Node agent that keeps a machine's description true
  whorl fingerprints CNI networks, interfaces, GPUs and the host, follows their
  changes, and publishes the facts to a local API, Nomad and Kubernetes.

contents:
  - src: dist/stage/usr/bin/whorl
    dst: /usr/bin/whorl
  - dst: /etc/whorl.d
    type: dir
  - src: dist/stage/etc/whorl.d/whorl.hcl
    dst: /etc/whorl.d/whorl.hcl
    type: config|noreplace
  - src: dist/stage/usr/lib/systemd/system/whorl.service
    dst: /usr/lib/systemd/system/whorl.service
  - src: dist/stage/usr/lib/sysusers.d/whorl.conf
    dst: /usr/lib/sysusers.d/whorl.conf
  - src: dist/stage/usr/share/man/man1/whorl.1.gz
    dst: /usr/share/man/man1/whorl.1.gz
  - src: dist/stage/usr/share/doc/whorl
    dst: /usr/share/doc/whorl
    type: tree
  - src: dist/stage/usr/share/whorl
    dst: /usr/share/whorl
    type: tree
  - src: dist/stage/usr/share/bash-completion/completions/whorl
    dst: /usr/share/bash-completion/completions/whorl
  - src: dist/stage/usr/share/fish/vendor_completions.d/whorl.fish
    dst: /usr/share/fish/vendor_completions.d/whorl.fish
  - src: dist/stage/usr/share/zsh/site-functions/_whorl
    dst: /usr/share/zsh/site-functions/_whorl
    packager: rpm
  # Debian's zsh does not look in /usr/share/zsh/site-functions.
  - src: dist/stage/usr/share/zsh/site-functions/_whorl
    dst: /usr/share/zsh/vendor-completions/_whorl
    packager: deb

scripts:
  postinstall: packaging/hooks/postinstall.sh
  preremove: packaging/hooks/preremove.sh
  postremove: packaging/hooks/postremove.sh
