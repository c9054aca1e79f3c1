"""Plays moto's network load balancer: its names, its listener, and its target group's health check."""

import contextlib
import random
import socket
import socketserver
import threading
import urllib.request
from pathlib import Path

from moto.elbv2.models import elbv2_backends
from moto.route53.models import route53_backends

from . import api

ADDRESS = "127.0.0.2"


def resolve_locally(name, address):
    """/etc/hosts is the sandbox's own."""
    hosts, line = Path("/etc/hosts"), f"{address} {name}\n"
    if line not in hosts.read_text():
        with hosts.open("a") as file:
            file.write(line)


def passes(url):
    try:
        urllib.request.urlopen(url, timeout=4).close()
    except OSError:
        return False
    return True


def pour(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def aliases_of(name):
    zones = route53_backends[api.ACCOUNT]["aws"].zones.values()
    records = [record for zone in zones for record in zone.rrsets if record.alias_target]
    return [record.name.rstrip(".") for record in records if record.alias_target["DNSName"].rstrip(".") == name]


class Balancer:
    def __init__(self):
        self.healthy = []
        self.server = None

    def step(self):
        targets = []
        with api.lock:
            backend = elbv2_backends[api.ACCOUNT][api.REGION]
            for balancer in backend.load_balancers.values():
                for name in [balancer.dns_name, *aliases_of(balancer.dns_name)]:
                    resolve_locally(name, ADDRESS)
                for listener in balancer.listeners.values():
                    self.listen(int(listener.port))
                    target_group = backend.target_groups[listener.default_actions[0].data["TargetGroupArn"]]
                    targets += [
                        (state.instance.private_ip, target_group)
                        for group in api.groups().values()
                        if target_group.arn in group.target_group_arns
                        for state in group.active_instances()
                    ]
        self.healthy = [
            (address, int(group.port))
            for address, group in targets
            if passes(f"http://{address}:{group.health_check_port}{group.health_check_path}")
        ]

    def listen(self, port):
        if not self.server:
            self.server = socketserver.ThreadingTCPServer((ADDRESS, port), self.forward)
            self.server.daemon_threads = True
            threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def forward(self, client, *_):
        with contextlib.suppress(OSError, IndexError), socket.create_connection(random.choice(self.healthy)) as target:
            threading.Thread(target=pour, args=(target, client), daemon=True).start()
            pour(client, target)
