//! ECO's `sts` provider: a fixed list of pods, which their environment describes.

use anyhow::{Context, Result};

pub struct StatefulSet {
    pub name: String,
    /// Each pod's name and address.
    pub pods: Vec<(String, String)>,
    /// This pod's name, if the environment has it.
    pub own_pod: Option<String>,
}

impl StatefulSet {
    pub fn from_environment(environment: impl Fn(&str) -> Option<String>) -> Result<StatefulSet> {
        let optional = |name: &str| environment(name).filter(|value| !value.is_empty());
        let variable = |name: &str| {
            optional(name).with_context(|| format!("the sts provider needs {name}; set it in the pod's environment"))
        };
        let (name, service) = (variable("STATEFULSET_NAME")?, variable("STATEFULSET_SERVICE_NAME")?);
        let (namespace, replicas) = (variable("STATEFULSET_NAMESPACE")?, variable("STATEFULSET_REPLICAS")?);
        let suffix = optional("STATEFULSET_DNS_CLUSTER_SUFFIX").unwrap_or_else(|| "cluster.local".to_owned());
        let size = replicas.trim().parse::<u8>().ok().filter(|size| *size > 0);
        let size = size.with_context(|| format!("STATEFULSET_REPLICAS: {replicas:?} is not a number from 1 to 255"))?;
        let pod = |number| (format!("{name}-{number}"), format!("{name}-{number}.{service}.{namespace}.svc.{suffix}"));
        Ok(StatefulSet { pods: (0..size).map(pod).collect(), own_pod: optional("HOSTNAME"), name })
    }
}
