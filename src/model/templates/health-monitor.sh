# Usage: health-monitor.sh UNIT LIMIT PROBE...
# Ends the main process of UNIT when PROBE has failed LIMIT times in a row. systemd then starts it again.
unit=$1 limit=$2 failures=0
shift 2
while sleep "${PROBE_INTERVAL:-10}"; do
  "$@" >/dev/null
  status=$?
  # 126 and 127 mean that the probe could not run, which says nothing about the unit.
  case $status in 0 | 126 | 127) failures=0 && continue ;; esac
  if systemctl is-active --quiet "$unit"; then failures=$((failures + 1)); else failures=0; fi
  if [ "$failures" -ge "$limit" ]; then
    echo "$unit failed $failures health checks in a row; ending its process"
    systemctl kill --kill-who=main --signal=KILL "$unit"
    failures=0
  fi
done
