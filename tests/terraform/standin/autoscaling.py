"""Gives moto's groups lifecycle hooks and an instance refresh, and tells a launcher of each instance."""

import base64
import time
import uuid
from dataclasses import dataclass

from moto.autoscaling.exceptions import ValidationError
from moto.autoscaling.models import AutoScalingBackend, FakeAutoScalingGroup
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult, EmptyResult

from . import api

LAUNCHING, TERMINATING = "autoscaling:EC2_INSTANCE_LAUNCHING", "autoscaling:EC2_INSTANCE_TERMINATING"


@dataclass
class Launch:
    id: str
    address: str
    zone: str
    profile_arn: str
    user_data: str


def hook_of(group, transition):
    hooks = group.autoscaling_backend.describe_lifecycle_hooks(group.name)
    (hook,) = [hook for hook in hooks if hook.lifecycle_transition == transition]
    return hook


def enter_hook(group, state, transition):
    state.lifecycle_state = "Pending:Wait" if transition == LAUNCHING else "Terminating:Wait"
    state.hook, state.heartbeat = hook_of(group, transition), time.monotonic()


def waiting_instance(response):
    group = api.groups()[response._get_param("AutoScalingGroupName")]
    wanted = response._get_param("InstanceId"), response._get_param("LifecycleHookName")
    for state in group.instance_states:
        if state.lifecycle_state.endswith(":Wait") and (state.instance_id, state.hook.name) == wanted:
            return state
    raise ValidationError(f"No active Lifecycle Action found with instance ID {wanted[0]}")


def record_lifecycle_action_heartbeat(response):
    waiting_instance(response).heartbeat = time.monotonic()
    return EmptyResult()


def complete_lifecycle_action(response):
    state = waiting_instance(response)
    launched = state.lifecycle_state == "Pending:Wait" and response._get_param("LifecycleActionResult") == "CONTINUE"
    state.lifecycle_state = "InService" if launched else "Terminating:Proceed"
    return EmptyResult()


def start_instance_refresh(response):
    group = api.groups()[response._get_param("AutoScalingGroupName")]
    # Only a refresh that launches first is played out here.
    preferences = response._get_param("Preferences")
    if not int(preferences["MinHealthyPercentage"]) == 100 < int(preferences["MaxHealthyPercentage"]):
        raise ValidationError(f"This refresh would terminate first: {preferences}")
    group.outdated = {state.instance_id for state in group.instance_states}
    group.refreshes.insert(0, {"InstanceRefreshId": str(uuid.uuid4()), "Status": "InProgress"})
    return ActionResult(group.refreshes[0])


def describe_instance_refreshes(response):
    return ActionResult({"InstanceRefreshes": api.groups()[response._get_param("AutoScalingGroupName")].refreshes})


def create_with_hooks(response, create=AutoScalingResponse.create_auto_scaling_group):
    result = create(response)
    group = api.groups()[response._get_param("AutoScalingGroupName")]
    group.outdated, group.refreshes, group.held = set(), [], False
    for hook in response._get_param("LifecycleHookSpecificationList", []):
        settings = hook["LifecycleTransition"], int(hook["HeartbeatTimeout"]), hook["DefaultResult"]
        group.autoscaling_backend.create_lifecycle_hook(hook["LifecycleHookName"], group.name, *settings)
    return result


class Scaler:
    """`launcher` has start(Launch) and stop(id). While a scenario sets `held` on a group, its instances stay."""

    def __init__(self, launcher):
        self.launcher = launcher
        for action in (
            record_lifecycle_action_heartbeat,
            complete_lifecycle_action,
            start_instance_refresh,
            describe_instance_refreshes,
        ):
            setattr(AutoScalingResponse, action.__name__, action)
        AutoScalingResponse.create_auto_scaling_group = create_with_hooks
        # Moto would add and remove instances at once.
        FakeAutoScalingGroup.set_desired_capacity = lambda group, size: setattr(group, "desired_capacity", size or 0)
        AutoScalingBackend.notify_terminate_instances = lambda backend, ids: None

    def step(self):
        with api.lock:
            for group in api.groups().values():
                for state in list(group.instance_states):
                    self.advance(group, state)
                if not group.held:
                    self.resize(group)

    def advance(self, group, state):
        if state.lifecycle_state.endswith(":Wait"):
            silence = time.monotonic() - state.heartbeat
            assert silence < state.hook.heartbeat_timeout, f"{state.hook.name} timed out for {state.instance_id}"
        if state.lifecycle_state == "Terminating:Proceed":
            self.launcher.stop(state.instance_id)
            group.instance_states.remove(state)
            group.ec2_backend.terminate_instances([state.instance_id])
        elif state.lifecycle_state == "InService" and state.instance.state == "terminated":
            self.launcher.stop(state.instance_id)
            enter_hook(group, state, TERMINATING)

    def resize(self, group):
        staying = [state for state in group.instance_states if not state.lifecycle_state.startswith("Terminating")]
        in_service = [state for state in staying if state.lifecycle_state == "InService"]
        outdated = any(state.instance_id in group.outdated for state in staying)
        at_rest = len(in_service) == len(group.instance_states)
        if len(staying) < group.desired_capacity or (outdated and at_rest and len(staying) == group.desired_capacity):
            self.launch(group)
        elif len(in_service) > group.desired_capacity:
            enter_hook(group, in_service[0], TERMINATING)
        elif at_rest and group.refreshes:
            group.refreshes[0]["Status"] = "Successful"

    def launch(self, group):
        group.replace_autoscaling_group_instances(1, group.get_propagated_tags())
        state = group.instance_states[-1]
        enter_hook(group, state, LAUNCHING)
        template = group.ec2_launch_template.get_version(group.launch_template_version).data
        profile, user_data = template["IamInstanceProfile"]["Arn"], base64.b64decode(str(template["UserData"])).decode()
        self.launcher.start(
            Launch(state.instance_id, state.instance.private_ip, state.availability_zone.zone, profile, user_data)
        )
