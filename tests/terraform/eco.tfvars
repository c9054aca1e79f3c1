# Variables as ECO's users write them, with every value quoted. The test adds the network's ids and the package.
name = "legacy-etcd"
size = "3"

instance_type        = "m5.large"
instance_disk_size   = "30"
instance_ssh_keys    = ["ssh-ed25519 AAAA-not-a-key"]
associate_public_ips = "true"

load_balancer_internal           = "false"
load_balancer_security_group_ids = []
metrics_security_group_ids       = []

route53_enabled = "false"
route53_zone_id = ""

eco_image                = "images.example/etcd-cloud-operator:v3.3.3"
eco_enable_tls           = "true"
eco_require_client_certs = "false"
eco_snapshot_interval    = "30m"
eco_snapshot_ttl         = "24h"
eco_backend_quota        = "2147483648"
