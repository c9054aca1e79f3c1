# The first host of a cluster to be: one regular member, and two auxiliaries that stand in until other hosts have come.
# The host runs three supervisors, whose files differ in `asg.name` and `etcd.data-dir`. See docs/deployments.md.

name: orders

asg:
  provider: static
  name: genesis
  # Add each further host when it is about to start, and send every supervisor SIGHUP.
  members:
    - {name: genesis, address: 192.0.2.11}
    - name: auxiliary-1
      address: 192.0.2.11
      ports: {status: 12378, client: 12379, peer: 12380, metrics: 12381}
      auxiliary: true
    - name: auxiliary-2
      address: 192.0.2.11
      ports: {status: 22378, client: 22379, peer: 22380, metrics: 22381}
      auxiliary: true
  auxiliary-threshold: 3
  # Optional. It should succeed once no client names an auxiliary.
  auxiliary-gate: test -e /etc/etcd-warden/clients-have-moved

# Each port demands a certificate from its own CA. `etcd-warden init` makes the two.
tls:
  client-ca: {cert-file: /etc/etcd-warden/client-ca.crt, key-file: /etc/etcd-warden/client-ca.key}
  peer-ca: {cert-file: /etc/etcd-warden/peer-ca.crt, key-file: /etc/etcd-warden/peer-ca.key}

etcd:
  data-dir: /var/lib/etcd/genesis

snapshot:
  provider: s3
  bucket: orders-etcd
