"""Fails unless the supervisor's IAM policy allows exactly the AWS calls that src/ makes.

Usage: policy_matches_code.py terraform|tofu COPY_OF_THE_POLICIES_MODULE
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import botocore.session
from botocore import xform_name

PROJECT = Path(__file__).resolve().parents[2]

# Calls that IAM knows under another name, or for which S3 uses the bucket's key.
ACTIONS_OF_CALL = {
    "s3:CompleteMultipartUpload": {"s3:PutObject"},
    "s3:CreateMultipartUpload": {"s3:PutObject", "kms:GenerateDataKey"},
    "s3:GetObject": {"s3:GetObject", "kms:Decrypt"},
    "s3:HeadObject": {"s3:GetObject"},
    "s3:ListObjectsV2": {"s3:ListBucket"},
    "s3:PutObject": {"s3:PutObject", "kms:GenerateDataKey"},
    "s3:UploadPart": {"s3:PutObject", "kms:Decrypt"},
}


def shipped_code():
    """The code of src/, without comments, or the files and modules that only tests use."""
    files = {path: path.read_text() for path in (PROJECT / "src").rglob("*.rs")}
    test_modules = [
        path.parent / name
        for path, text in files.items()
        for name in re.findall(r"#\[cfg\(test\)\]\s*(?:pub\S* )?mod (\w+);", text)
    ]
    for path, text in files.items():
        if not any(path.with_suffix("").is_relative_to(module) for module in test_modules):
            text = re.sub(r"(?ms)^#\[cfg\(test\)\]\s*mod \w+ \{$.*?^\}$", "", text)
            yield re.sub(r"(?m)^\s*//.*", "", text)


def calls_in_code():
    # An SDK call starts with a method that has the operation's name and no arguments.
    methods = {method for text in shipped_code() for method in re.findall(r"\.(\w+)\(\)", text)}
    services = set(re.findall(r"(?m)^aws-sdk-(\w+) *=", (PROJECT / "Cargo.toml").read_text()))
    models = botocore.session.get_session()
    return {
        f"{service}:{operation}"
        for service in services
        for operation in models.get_service_model(service).operation_names
        if xform_name(operation) in methods
    }


def actions_in_policy(program, module):
    inputs = ["name", "cluster_tag", "partition", "region", "account", "bucket", "store_prefix", "boot_prefix"]
    arguments = [f"-var={name}=x" for name in [*inputs, "kms_key_arn"]]
    arguments.append('-var=restore_from={bucket="x", prefix="x", kms_key_arn="x"}')

    def run(*command):
        return subprocess.run([program, *command], cwd=module, check=True, stdout=subprocess.PIPE).stdout

    run("init")
    run("apply", "-auto-approve", *arguments)
    policy = json.loads(json.loads(run("output", "-json", "json"))["supervisor"])
    return {action for statement in policy["Statement"] for action in statement["Action"]}


needed = {action for call in calls_in_code() for action in ACTIONS_OF_CALL.get(call, {call})}
allowed = actions_in_policy(*sys.argv[1:])
faults = [f"The code needs {action}, which the policy lacks." for action in sorted(needed - allowed)]
faults += [f"The policy allows {action}, which no call needs." for action in sorted(allowed - needed)]
if faults:
    sys.exit("\n".join([*faults, "Correct terraform/modules/cluster/policies/main.tf."]))
print(f"The policy allows the {len(needed)} actions that the code needs, and no others.")
