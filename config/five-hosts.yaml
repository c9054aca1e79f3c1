# Five fixed hosts under DNS names, with plain HTTP on every port.
# This cluster is OPEN: whoever reaches port 2379 or 2380 can read and change all data. Only the network protects it.

name: orders

asg:
  provider: static
  # Without `name`, each host is the member that has its host name.
  members:
    - {name: etcd-1, address: etcd-1.orders.example}
    - {name: etcd-2, address: etcd-2.orders.example}
    - {name: etcd-3, address: etcd-3.orders.example}
    - {name: etcd-4, address: etcd-4.orders.example}
    - {name: etcd-5, address: etcd-5.orders.example}

etcd:
  data-dir: /var/lib/etcd
  # Many hosts resolve their own name to a loopback address.
  bind-address: 0.0.0.0
  # In hours.
  auto-compaction-retention: 1
  client-transport-security: {auto-tls: false}
  peer-transport-security: {auto-tls: false}

snapshot:
  # A directory in a network file system that all five mount.
  provider: file
  dir: /mnt/backups/orders
