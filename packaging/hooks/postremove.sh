#!/bin/sh
case $1 in
remove | 0)
  if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
  fi
  ;;
purge)
  rm -rf /var/lib/whorl
  ;;
esac
