//! What is asked of the Auto Scaling group: to go on with an instance, to keep waiting for it, or to replace it.

use std::fmt;

use crate::model::Hook;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    /// Keep this instance's own hook from timing out.
    Heartbeat(Hook),
    Complete {
        instance: String,
        hook: Hook,
    },
    MarkUnhealthy {
        instance: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestKind {
    Heartbeat,
    Complete,
    MarkUnhealthy,
}

impl Request {
    pub fn kind(&self) -> RequestKind {
        match self {
            Request::Heartbeat(_) => RequestKind::Heartbeat,
            Request::Complete { .. } => RequestKind::Complete,
            Request::MarkUnhealthy { .. } => RequestKind::MarkUnhealthy,
        }
    }
}

impl RequestKind {
    /// The name that users see in the metrics.
    pub fn label(self) -> &'static str {
        match self {
            RequestKind::Heartbeat => "hook-heartbeat",
            RequestKind::Complete => "complete-hook",
            RequestKind::MarkUnhealthy => "mark-unhealthy",
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Request::Heartbeat(hook) => write!(f, "keeping the {hook} hook alive"),
            Request::Complete { instance, hook } => write!(f, "completing the {hook} hook of {instance}"),
            Request::MarkUnhealthy { instance } => write!(f, "marking {instance} unhealthy, since it stays broken"),
        }
    }
}
