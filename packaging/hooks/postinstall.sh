#!/bin/sh
# dpkg passes "configure", or "abort-..." when it undoes a step. rpm passes a count.
case $1 in abort-*) exit 0 ;; esac

if command -v systemd-sysusers >/dev/null; then
  systemd-sysusers /usr/lib/sysusers.d/whorl.conf || true
fi

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
if ! systemctl is-active --quiet whorl.service; then
  echo 'To run whorl now and at boot: systemctl enable --now whorl'
elif ! /usr/bin/whorl upgrade -config /etc/whorl.d; then
  # A restart would swap a working agent for one that has just failed to start.
  echo 'warning: the old whorl agent is still running; fix the cause above, then run "whorl upgrade"' >&2
fi
