"""terraform/smoke-test, and with it the complete example, passes against the stand-in."""

import json

from moto.ssm.responses import SimpleSystemManagerResponse

from bench import PACKAGE, TESTS, run, say, scenario
from standin import api

SMOKE_TEST = TESTS.parents[1] / "terraform/smoke-test"


def describe_instance_information(_):
    agents = [{"InstanceId": instance, "PingStatus": "Online"} for instance in cloud.instances()]
    return json.dumps({"InstanceInformationList": agents})


with scenario() as cloud:
    SimpleSystemManagerResponse.describe_instance_information = describe_instance_information
    arguments = [f"--region={api.REGION}", f"--package={PACKAGE}", "--from=127.0.0.1/32"]

    unconfirmed = run(SMOKE_TEST, *arguments, check=False)
    assert unconfirmed.returncode == 2 and "--yes" in unconfirmed.stdout and not api.groups(), unconfirmed.stdout
    say("it makes nothing without --yes")

    network = {"TF_VAR_cidr_block": "127.20.0.0/16"}
    assert (
        run(SMOKE_TEST, *arguments, "--yes", variables=network, stdout=None, timeout=1500, check=False).returncode == 0
    )
    assert not api.groups() and not api.client("elbv2").describe_load_balancers()["LoadBalancers"]
