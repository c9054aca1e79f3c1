# etcd-warden on fixed hosts. The file is the same on each, except perhaps for `asg.name`.
# docs/configuration.md lists every key.

name: orders

asg:
  provider: static
  # Which member this host is. Without the key, its host name.
  name: etcd-1
  # To grow or shrink, edit this list on every host and send each supervisor SIGHUP.
  # A host that finds itself missing from its own list leaves the cluster.
  members:
    - {name: etcd-1, address: 192.0.2.11}
    - {name: etcd-2, address: 192.0.2.12}
    # An address may be a DNS name, and a member may have ports of its own.
    - name: etcd-3
      address: etcd-3.orders.example
      ports: {status: 2378, client: 2379, peer: 2380, metrics: 2381}

# Each port demands a certificate from its own CA. `etcd-warden init` makes the two, and a shorter file than this.
tls:
  client-ca: {cert-file: /etc/etcd-warden/client-ca.crt, key-file: /etc/etcd-warden/client-ca.key}
  peer-ca: {cert-file: /etc/etcd-warden/peer-ca.crt, key-file: /etc/etcd-warden/peer-ca.key}

etcd:
  data-dir: /var/lib/etcd
  backend-quota: 2GiB
  auto-compaction-mode: periodic
  auto-compaction-retention: 1h
  # Any flag that etcd-warden does not set itself.
  extra-args: [--log-level=warn]
  # To use certificates of your own, give these in place of `tls`.
  # client-transport-security:
  #   cert-file: /etc/etcd-warden/server.crt
  #   key-file: /etc/etcd-warden/server.key
  #   trusted-ca-file: /etc/etcd-warden/client-ca.crt
  #   client-cert-auth: true
  # peer-transport-security:
  #   cert-file: /etc/etcd-warden/peer.crt
  #   key-file: /etc/etcd-warden/peer.key
  #   trusted-ca-file: /etc/etcd-warden/peer-ca.crt
  #   client-cert-auth: true

snapshot:
  # The supervisors meet in this store, so all hosts must share it: a network file system with working locks.
  # The directory must exist. etcd-warden does not create it, since a missing mount would look like a first boot.
  # For the same reason it lies below the mount point, which is /mnt/backups here.
  provider: file
  dir: /mnt/backups/orders
  # Or any S3-compatible server that honours conditional writes:
  # provider: s3
  # bucket: orders-etcd
  # endpoint: https://s3.orders.example:9000
  # path-style: true
  interval: 30m
  # Every write goes to the journal within this time, and any moment within the ttl can be restored.
  journal-interval: 1s
  ttl: 24h
  keep: {daily: 7, weekly: 4}

upkeep:
  # A member's watches are dropped when it is defragmented. In UTC.
  defrag-window: "02:00-04:00"

recovery:
  # Nothing proves that a fixed host is gone for good. If one is, say so with `etcd-warden recover --gone NAME`.
  mode: auto
