"""Two applies take a running deployment from auto-tls to the peer CA, under a writing client."""

import itertools
import json
import ssl
import threading
import time
import urllib.request

from bench import PACKAGE, Root, say, scenario, wait_until

PREFIX = "/orders: #1/"
# Far above a normal gap, since all scenarios share the machine, and below the time that a recovery would take.
LONGEST_GAP = 15


def api_user():
    return root.outputs["acl_users_certs"]["api"], root.outputs["acl_users_keys"]["api"]


class Writer(threading.Thread):
    """Writes through the load balancer, and keeps the time at which each key was acknowledged."""

    def __init__(self):
        super().__init__(daemon=True)
        self.acknowledged, self.stopping = {}, threading.Event()
        self.start()
        self.wait_for_a_write()

    def run(self):
        for number in itertools.count():
            key = f"{PREFIX}{number}"
            if root.etcdctl("put", key, "x", "--command-timeout=1s", identity=api_user(), check=False).returncode == 0:
                self.acknowledged[key] = time.monotonic()
            if self.stopping.wait(0.1):
                return

    def wait_for_a_write(self):
        before = len(self.acknowledged)
        wait_until("a write is acknowledged", lambda: len(self.acknowledged) > before)

    def stop(self):
        self.wait_for_a_write()
        self.stopping.set()
        self.join()


def open_peer_ports():
    """How many members answer a caller without a certificate."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def answers(address):
        try:
            urllib.request.urlopen(f"https://{address}:2380/version", context=context, timeout=10).close()
        except OSError:
            return False
        return True

    return sum(answers(state.instance.private_ip) for state in cloud.group.instance_states)


def cluster_id():
    return json.loads(root.etcdctl("get", PREFIX, "--write-out=json", identity=api_user()).stdout)["header"][
        "cluster_id"
    ]


def expect_refused(peers, saying):
    result = root.run("plan", f"-var=peers={peers}", check=False)
    assert result.returncode and all(words in " ".join(result.stdout.split()) for words in saying), result.stdout


def finish_roll(before):
    cloud.wait_for_members(3)
    assert not before & cloud.instances(), "the roll did not replace every instance"


with scenario() as cloud:
    root = Root("terraform", "deployment", package_file=PACKAGE, peers="auto-tls")
    root.apply()
    cloud.wait_for_members(3)
    assert open_peer_ports() == 3
    expect_refused("verifying", saying=["peer_accept_auto_tls = true"])
    say("three members run on auto-tls, and one roll to the CA is refused")

    first_id, before, writer = cluster_id(), cloud.instances(), Writer()
    cloud.group.held = True
    root.apply(peers="accepting")
    expect_refused("verifying", saying=["New members could not talk to", *before])
    cloud.group.held = False
    finish_roll(before)
    say("the first roll is done, and the second was refused until then")

    before = cloud.instances()
    assert "Check block" not in root.apply(peers="verifying")
    finish_roll(before)
    writer.stop()
    assert open_peer_ports() == 0
    root.expect_no_changes()
    say("after the second roll, no peer port answers a caller without a certificate")

    kept = root.etcdctl("get", PREFIX, "--prefix", "--keys-only", identity=api_user()).stdout.splitlines()
    assert not writer.acknowledged.keys() - set(kept), "acknowledged writes are lost"
    assert cluster_id() == first_id, "the cluster was rebuilt"
    gap = max(later - earlier for earlier, later in itertools.pairwise(writer.acknowledged.values()))
    assert gap < LONGEST_GAP, f"no write was acknowledged for {gap:.1f} s"
    say(f"all {len(writer.acknowledged)} acknowledged writes are there, and the longest gap was {gap:.1f} s")
