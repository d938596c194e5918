# Puts the verified binary in place, where it can run. Arguments: its path, its SHA-256, and curl's configuration.
set -eu
binary=$1 sha256=$2 config=$3
folder=$(dirname "$binary")
is_verified() { [ -f "$1" ] && [ "$(sha256sum < "$1")" = "$sha256  -" ]; }

# The oneshot and the watcher start together.
exec 9< "$config"
flock 9
mkdir -p "$folder"
if findmnt --noheadings --output OPTIONS --target "$folder" | tail -n 1 | grep -qw noexec; then
  mountpoint -q "$folder" || mount --bind "$folder" "$folder"
  mount -o remount,bind,exec "$folder"
fi
if ! is_verified "$binary"; then
  if is_verified /usr/bin/configure-helper; then
    cp /usr/bin/configure-helper "$binary.new"
  else
    curl --config "$config" --globoff --location --fail --silent --show-error --retry 5 \
      --connect-timeout 20 --speed-limit 1 --speed-time 30 --max-filesize 256M --output "$binary.new"
  fi
  if ! is_verified "$binary.new"; then
    rm -f "$binary.new"
    echo "the download's SHA-256 is not $sha256; check the --url and --sha256 that made the user-data" >&2
    exit 1
  fi
  mv "$binary.new" "$binary"
fi
chmod 755 "$binary"
