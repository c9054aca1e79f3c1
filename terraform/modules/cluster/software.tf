# Where an instance gets each tarball, and the SHA-256 that it must have.

locals {
  etcd_release          = "https://github.com/etcd-io/etcd/releases/download/v${var.etcd_version}"
  node_exporter_version = "1.9.1"
  node_exporter_sha256 = {
    amd64 = "becb950ee80daa8ae7331d77966d94a611af79ad0d3307380907e0ec08f5b4e8"
    arm64 = "848f139986f63232ced83babe3cad1679efdbb26c694737edc1f4fbd27b96203"
  }

  releases = {
    etcd-warden = { url = null, checksum = null }
    etcd = {
      url      = "${local.etcd_release}/etcd-v${var.etcd_version}-linux-${local.architecture}.tar.gz"
      checksum = "${local.etcd_release}/SHA256SUMS"
    }
    node-exporter = {
      url      = "https://github.com/prometheus/node_exporter/releases/download/v${local.node_exporter_version}/node_exporter-${local.node_exporter_version}.linux-${local.architecture}.tar.gz"
      checksum = local.node_exporter_sha256[local.architecture]
    }
  }

  tarballs = merge(
    { etcd-warden = var.package, etcd = var.etcd_package },
    var.node_exporter_enabled ? { node-exporter = var.node_exporter_package } : {},
  )
  local_tarballs = { for name, tarball in local.tarballs : name => merge(tarball, { actual = filesha256(tarball.file) }) if tarball.file != null }

  downloads = {
    for name, tarball in local.tarballs : name => tarball.file != null ? {
      source   = "s3://${local.bucket}/${aws_s3_object.tarball[name].key}"
      checksum = local.local_tarballs[name].actual
      } : {
      source   = coalesce(tarball.url, local.releases[name].url)
      checksum = try(lower(tarball.sha256), local.releases[name].checksum)
    }
  }

  other_architecture = local.architecture == "arm64" ? "amd64" : "arm64"
  wrong_tarballs = [
    for name, tarball in local.tarballs : name
    if strcontains(basename(coalesce(tarball.file, tarball.url, "unset")), "linux-${local.other_architecture}")
  ]
}

resource "aws_s3_object" "tarball" {
  for_each               = local.local_tarballs
  bucket                 = local.bucket
  key                    = "${local.boot_prefix}/${each.key}.tar.gz"
  source                 = each.value.file
  source_hash            = each.value.actual
  server_side_encryption = local.kms_key_arn == null ? null : "aws:kms"
  kms_key_id             = local.kms_key_arn

  # An object holds only ten tags.
  override_provider {
    default_tags {
      tags = {}
    }
  }

  lifecycle {
    precondition {
      condition     = lower(coalesce(each.value.sha256, each.value.actual)) == each.value.actual
      error_message = "${each.value.file} has the SHA-256 ${each.value.actual}, not the one given; fetch the file again, or correct sha256."
    }
  }

  depends_on = [terraform_data.identity]
}
