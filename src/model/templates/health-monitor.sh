# Usage: health-monitor.sh UNIT PROBE...
# Ends the main process of UNIT when PROBE keeps failing. systemd then starts it again.
unit=$1
shift
# How many failures in a row it takes. A process that has yet to answer may still be starting.
while_starting=12 once_up=3
left=$while_starting
while sleep "${PROBE_INTERVAL:-10}"; do
  "$@" >/dev/null
  case $? in
    0) left=$once_up ;;
    # The probe could not run, which says nothing about the unit.
    126 | 127) ;;
    *) if systemctl is-active --quiet "$unit"; then left=$((left - 1)); else left=$while_starting; fi ;;
  esac
  if [ "$left" = 0 ]; then
    echo "$unit does not answer; ending its process"
    systemctl kill --kill-who=main --signal=KILL "$unit"
    left=$while_starting
  fi
done
