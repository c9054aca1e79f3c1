# ECO's keys, blank and quoted as its templates write them.
eco:
  check-interval: 15s
  unhealthy-member-ttl: "2m"
  asg:
    provider: aws
  snapshot: {provider: s3, bucket: shop-etcd, interval: 1h30m, ttl: 48h}
  etcd:
    advertise-address: etcd.shop.example
    data-dir: /var/lib/etcd
    backend-quota: "4294967296"
    max-request-bytes: 3000000
    auto-compaction-mode:
    auto-compaction-retention: "0"
    peer-transport-security:
      auto-tls: "true"
      cert-file:
      key-file:
      trusted-ca-file:
      peer-client-cert-auth: false
    client-transport-security:
      auto-tls: false
      cert-file: /etc/eco/eco.crt
      key-file: /etc/eco/eco.key
      trusted-ca-file: /etc/eco/ca.crt
      client-cert-auth: "true"
    jwt-auth-token-config:
      private-key-file: /etc/eco/jwt.key
      public-key-file: /etc/eco/jwt.pub
      sign-method:
      ttl:
    init-acl:
      rootPassword: not-a-secret
      users:
      - {name: kubernetes, password: , roles: [registry]}
      - {name: billing, password: nor-this, roles: [invoices]}
      roles:
      - name: registry
        permissions:
        - {mode: readwrite, key: /registry, prefix: true, rangeEnd: /registrz}
      - name: invoices
        permissions:
        - {mode: read, key: /invoices/2025, prefix: "false", rangeEnd: /invoices/2027}
