"""Serves moto, one request at a time, and holds instances and operators to their IAM policies."""

import io
import json
import logging
import re
import threading
import warnings
from fnmatch import fnmatchcase
from urllib.parse import parse_qs

import boto3
from moto.autoscaling.models import autoscaling_backends
from moto.iam.models import iam_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.s3.models import s3_backends
from werkzeug import Request, Response
from werkzeug.serving import make_server

from . import moto_faults

ACCOUNT, REGION = "123456789012", "us-east-1"
URL = "http://127.0.0.1:5000"

# Moto's own conditional writes race.
lock = threading.RLock()


def environment(principal):
    """What an AWS SDK needs to reach this server, and nothing else. `admin` may do everything."""
    return {
        "AWS_ENDPOINT_URL": URL,
        "AWS_ACCESS_KEY_ID": principal,
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": "http://127.0.0.1:1",
    }


def client(service, principal="admin"):
    return boto3.Session(principal, "dummy", region_name=REGION).client(service, endpoint_url=URL)


def groups():
    return autoscaling_backends[ACCOUNT][REGION].autoscaling_groups


def policies_of_profile(arn):
    """As they are now, so that a policy that is made late or destroyed early shows."""
    profiles = iam_backends[ACCOUNT]["aws"].instance_profiles.values()
    roles = [role for profile in profiles if profile.arn == arn for role in profile.roles]
    return [policy for role in roles for policy in role.policies.values()]


def s3_needs(request):
    name, _, key = request.path[1:].partition("/")
    if not key:
        return [("s3:ListBucket", f"arn:aws:s3:::{name}")]
    resource = f"arn:aws:s3:::{name}/{key}"
    if request.method == "DELETE":
        return [("s3:AbortMultipartUpload" if "uploadId" in request.args else "s3:DeleteObject", resource)]
    encryption = s3_backends[ACCOUNT]["aws"].get_bucket(name).encryption
    kms_key = re.search(r"arn:aws:kms:[\w:/-]+", str(encryption))[0]
    if request.method in ("GET", "HEAD"):
        return [("s3:GetObject", resource), ("kms:Decrypt", kms_key)]
    return [("s3:PutObject", resource), ("kms:GenerateDataKey", kms_key)]


def query_needs(service, body):
    form = {name: values[0] for name, values in parse_qs(body.decode()).items()}
    action = f"{service}:{form['Action']}"
    if form["Action"].startswith("Describe"):
        return [(action, "*")]
    return [
        (action, group.arn)
        for group in groups().values()
        if group.name == form.get("AutoScalingGroupName")
        or any(state.instance_id == form.get("InstanceId") for state in group.instance_states)
    ]


def allows(policies, action, resource):
    """Conditions are not judged."""
    return any(
        action in statement["Action"] and any(fnmatchcase(resource, pattern) for pattern in statement["Resource"])
        for policy in policies
        for statement in json.loads(policy)["Statement"]
    )


class Api:
    def __init__(self):
        # From an access key to a function that gives its policies.
        self.principals = {}
        self.denials = []
        moto_faults.mend()
        self.moto = DomainDispatcherApplication(create_backend_app)
        logging.disable(logging.WARNING)
        # `terraform test` checks the bucket's policy instead.
        warnings.filterwarnings("ignore", "Tried to parse AWS::S3::BucketPolicy")
        server = make_server("127.0.0.1", 5000, self.serve, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def serve(self, environ, start_response):
        request = Request(dict(environ))
        body = request.get_data()
        environ["wsgi.input"] = io.BytesIO(body)
        scope = re.search(r"Credential=([^/]+)/[^/]+/[^/]+/([^/]+)/", request.headers["Authorization"])
        principal, service = scope.groups()
        with lock:
            if principal != "admin":
                needs = s3_needs(request) if service == "s3" else query_needs(service, body)
                denied = [need for need in needs if not allows(self.principals[principal](), *need)]
                if denied:
                    self.denials.append((principal, *denied[0]))
                    error = "<Error><Code>AccessDenied</Code><Message>No policy allows it</Message></Error>"
                    return Response(error, 403)(environ, start_response)
            return list(self.moto(environ, start_response))
