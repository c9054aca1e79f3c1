"""OpenTofu applies ECO's variables. The cluster serves, is destroyed, and comes back from its backups."""

import os
import shutil

from bench import PACKAGE, TESTS, Root, expect_backups_to_hold, run, say, scenario

with scenario() as cloud:
    network = Root("tofu", "modules/network", name="legacy", cidr_block="127.20.0.0/16")
    network.apply()
    network.expect_no_changes()
    say("the network is applied, and its second plan is empty")

    shutil.copy(os.environ.get("WARDEN_TFVARS") or TESTS / "eco.tfvars", "modules/cluster/terraform.tfvars")
    ids = {"vpc_id": network.outputs["vpc_id"], "subnets_ids": network.outputs["public_subnet_ids"][:2]}
    cluster = Root("tofu", "modules/cluster", package={"file": PACKAGE}, **ids)
    printed = " ".join(cluster.apply().split())
    for warning in ("DANGER: THE LOAD BALANCER IS PUBLIC", "span 2 of the three zones", "eco_image is ignored"):
        assert warning in printed, f"no warning says {warning!r}:\n{printed}"
    cluster.expect_no_changes()
    say("the cluster is applied with three warnings, and its second plan is empty")

    cloud.wait_for_members(3)
    cluster.etcdctl("put", "greeting", "the last write")
    assert cluster.read("greeting") == "the last write"
    run("openssl", "req", "-x509", "-nodes", "-keyout", "other.key", "-out", "other.crt", "-subj", "/CN=other")
    unverified = cluster.etcdctl("get", "greeting", "--cacert=other.crt", "--command-timeout=2s", check=False)
    assert unverified.returncode and "unknown authority" in unverified.stdout, unverified.stdout
    say("three members serve a client that verifies them by the CA output")

    backups = cluster.outputs["backup_location"]
    cluster.destroy()
    expect_backups_to_hold(backups, "the last write")
    say("after destroy, the backups hold the last write")

    cluster.apply(restore_from=backups)
    assert cluster.outputs["backup_location"]["bucket"] != backups["bucket"]
    cloud.wait_for_members(3)
    assert cluster.read("greeting") == "the last write"
    say("a new cluster starts from them")
