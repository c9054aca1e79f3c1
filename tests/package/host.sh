# shellcheck shell=bash
# For the tests that run inside with-systemd, with the packages in /mnt/dist and etcd's programs in /mnt/etcd.
# shellcheck source=tests/package/checks.sh
. "$(dirname "$0")/checks.sh"

# They install, purge and delete.
[[ $(cat /run/systemd/container 2>/dev/null) == with-systemd ]] || fail "run this through tests/package/run"
trap '(($? == 0)) || journalctl --no-pager --lines 60 >&2' EXIT

readonly CONFIG=/etc/etcd-warden/config.yaml

etcdctl() { /mnt/etcd/etcdctl --endpoints 127.0.0.1:2379 --command-timeout 10s "$@"; }
property() { systemctl show --value --property "$1" etcd-warden; }
has() { [[ $(property "$1") == "$2" ]]; }
logged() { journalctl --unit etcd-warden --output cat | grep -F -- "$1" >/dev/null; }
http() { curl --silent --fail --max-time 10 "http://127.0.0.1:$1"; }
status() { http 2378/status | jq --raw-output ".$1"; }
healthy() { [[ $(status step) == healthy ]] && http 2378/readyz; }
snapshot_revision() { etcd-warden snapshot list --json | jq 'map(.revision) | max'; }

install_etcd() { install -t "$1" /mnt/etcd/{etcd,etcdutl}; }
install_deb() { dpkg --install /mnt/dist/*.deb; }
make_store() { install -d -o etcd-warden -g etcd-warden -m 0750 "$1"; }

# configure STORE [DATA_DIR]: a cluster of one. It takes no snapshot on a timer while a test runs.
configure() {
  cat >"$CONFIG" <<YAML
check-interval: 1s
asg: {provider: static, name: a, members: [{name: a, address: 127.0.0.1}]}
etcd: {data-dir: ${2:-/var/lib/etcd}}
snapshot: {provider: file, dir: $1, interval: 10h}
recovery: {wait: 5s}
YAML
}

# Overrides the unit with the standard input, as `systemctl edit` would.
override() {
  install -D -m 0644 /dev/stdin /etc/systemd/system/etcd-warden.service.d/override.conf
  systemctl daemon-reload
}

start() {
  systemctl start etcd-warden
  eventually healthy
}

# Prints the revision.
put() { etcdctl put "$1" "$1" --write-out json | jq .header.revision; }
holds() { prints "$1" etcdctl get "$1" --print-value-only; }

# expect_installed PREFIX ZSH_FOLDER
expect_installed() {
  local file
  prints "root:etcd-warden 750" stat --format '%U:%G %a' /etc/etcd-warden
  prints etcd-warden id --group --name etcd-warden
  prints "root:root 755" stat --format '%U:%G %a' "$1/bin/etcd-warden"
  for file in man/man1/etcd-warden{,-run,-restore}.1.gz etcd-warden/examples/{aws,static}.yaml doc/etcd-warden/install.md \
    etcd-warden/monitoring/alerts.yaml \
    bash-completion/completions/etcd-warden "$2/_etcd-warden" fish/vendor_completions.d/etcd-warden.fish; do
    expect test -s "$1/share/$file"
    prints "root:root 644" stat --format '%U:%G %a' "$1/share/$file"
  done
  says .TH zcat "$1/share/man/man1/etcd-warden.1.gz"
  says etcd-warden bash -c ". $1/share/bash-completion/completions/etcd-warden && complete -p etcd-warden"
  says "provider: static" etcd-warden config check --config "$1/share/etcd-warden/examples/static.yaml"
  prints "" systemd-analyze verify --man=no --recursive-errors=no etcd-warden.service
  says "argv[]=$1/bin/etcd-warden run --config $CONFIG ;" property ExecStart
  prints inactive property ActiveState
  prints disabled property UnitFileState
}

# A checksum of all that no removal may touch.
users_files() { find /var/lib/etcd /etc/etcd-warden "$@" -type f -exec sha256sum {} + | sort; }
