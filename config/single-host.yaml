# One member that listens on every address and advertises one, with a CA for clients and another for peers.

name: orders

asg:
  provider: static
  name: etcd-1
  members:
    - {name: etcd-1, address: 192.0.2.11}

etcd:
  data-dir: /var/lib/etcd
  bind-address: 0.0.0.0
  # Both certificates name 192.0.2.11, and are good for servers and clients.
  client-transport-security:
    cert-file: /etc/etcd-warden/tls/server.crt
    key-file: /etc/etcd-warden/tls/server.key
    trusted-ca-file: /etc/etcd-warden/tls/client-ca.crt
    client-cert-auth: true
  peer-transport-security:
    cert-file: /etc/etcd-warden/tls/peer.crt
    key-file: /etc/etcd-warden/tls/peer.key
    trusted-ca-file: /etc/etcd-warden/tls/peer-ca.crt
    client-cert-auth: true

snapshot:
  # With one member, the store is the only other copy. Keep it off this host.
  provider: s3
  bucket: orders-etcd
