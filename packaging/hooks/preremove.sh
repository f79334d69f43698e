#!/bin/sh
# dpkg passes "remove", and rpm the number of versions that will be left. An
# upgrade must leave the agent running, to hand over.
case $1 in
remove | 0)
  systemctl --no-reload disable whorl.service 2>/dev/null || true
  if [ -d /run/systemd/system ]; then
    systemctl stop whorl.service || true
  fi
  ;;
esac
