//! The `aws` provider: identity from the instance metadata, the list from Auto Scaling, addresses and states from EC2.

mod hooks;
mod metadata;

use std::collections::{BTreeMap, BTreeSet};

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use aws_sdk_autoscaling::types::AutoScalingInstanceDetails;
use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::InstanceStateName;
use futures::future::join_all;
use tokio::sync::OnceCell;
use warden_core::model::{
    Endpoint, Fact, Fate, Fleet, Hook, Instance, Lifecycle, Listing, LocalState, Node, Notices, Ports, Request, Scope,
};

use super::Discovery;
use crate::aws::{explain, proxy_for, sdk_config};
use crate::config::GroupConfig;
pub use metadata::check_metadata_enabled;
use metadata::{Identity, split_location};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a spot instance asks whether it will be interrupted, as AWS advises.
const SPOT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Group {
    me: Node,
    deployment: Option<String>,
    /// `account/region`.
    place: String,
    name: OnceLock<String>,
    region: String,
    clients: OnceCell<Clients>,
    metadata: aws_config::imds::Client,
    config: GroupConfig,
    notices: Mutex<Notices>,
    completed_hook: Mutex<Option<Hook>>,
}

struct Clients {
    autoscaling: aws_sdk_autoscaling::Client,
    ec2: aws_sdk_ec2::Client,
    /// The proxy that their calls pass through.
    proxy: Option<String>,
}

/// What EC2 says of an instance. One that it could not be asked about has none of these.
enum Sighting {
    Running(String),
    Gone(Fate),
    /// Stopped or shutting down: not lost.
    Halted,
    Other,
}

impl Group {
    pub async fn connect(deployment: Option<String>, config: GroupConfig, state: Option<&LocalState>) -> Result<Group> {
        let metadata = metadata::client();
        let identity = Identity::from_metadata(&metadata)
            .await
            .or_else(|error| state.and_then(Identity::remembered).ok_or(error))?;
        let own_state = state.filter(|state| state.owner.name == identity.instance_id);
        let group =
            own_state.and_then(|state| split_location(&state.record.scope)).map(|(_, _, group)| group.to_owned());
        let endpoint = Endpoint { address: identity.private_ip.to_string(), ports: Ports::default() };
        Ok(Group {
            me: Node { zone: identity.availability_zone, ..Node::new(identity.instance_id, endpoint) },
            deployment,
            place: format!("{}/{}", identity.account_id, identity.region),
            name: group.map(OnceLock::from).unwrap_or_default(),
            region: identity.region,
            clients: OnceCell::new(),
            metadata,
            config,
            notices: Mutex::default(),
            completed_hook: Mutex::default(),
        })
    }

    /// They are made on first use, so that a fault in their settings does not keep a member from restarting.
    async fn clients(&self) -> Result<&Clients> {
        let make = || async {
            let sdk = sdk_config(Some(self.region.clone()), CALL_TIMEOUT).await?;
            let usual = format!("https://autoscaling.{}.amazonaws.com", self.region);
            let proxy = proxy_for(sdk.endpoint_url().unwrap_or(&usual));
            Ok(Clients {
                autoscaling: aws_sdk_autoscaling::Client::new(&sdk),
                ec2: aws_sdk_ec2::Client::new(&sdk),
                proxy,
            })
        };
        self.clients.get_or_try_init(make).await
    }

    /// A proxy may be inherited unawares, and its errors look like AWS's.
    fn naming_the_proxy(&self, error: anyhow::Error) -> anyhow::Error {
        match self.clients.get().and_then(|clients| clients.proxy.as_ref()) {
            Some(proxy) => anyhow!("{error:#} (asked through the proxy {proxy})"),
            None => error,
        }
    }

    /// The group's name. It is asked once: an instance that is detached must still see its old group, to know that it
    /// has to leave.
    async fn name(&self) -> Result<&str> {
        if let Some(name) = self.name.get() {
            return Ok(name);
        }
        let name = self.own_entry().await?.and_then(|instance| instance.auto_scaling_group_name);
        let name = name.with_context(|| format!("the instance {} is in no Auto Scaling group yet", self.me.name))?;
        Ok(self.name.get_or_init(|| name))
    }

    async fn own_entry(&self) -> Result<Option<AutoScalingInstanceDetails>> {
        let call = self.clients().await?.autoscaling.describe_auto_scaling_instances().instance_ids(&self.me.name);
        call.into_paginator().items().send().try_next().await.map_err(explain).context("DescribeAutoScalingInstances")
    }

    /// The group's own list leaves out its warm pool, whose instances wait in the hooks all the same.
    async fn in_warm_pool(&self) -> Result<Option<Instance>> {
        let state = self.own_entry().await?.and_then(|entry| entry.lifecycle_state);
        Ok(state.filter(|state| state.starts_with("Warmed")).map(|state| Instance {
            name: self.me.name.clone(),
            endpoint: None,
            listing: Listing::Excluded,
            lifecycle: hooks::lifecycle(&state, &self.config),
            auxiliary: false,
        }))
    }

    fn note_own(&self, lifecycle: Option<Lifecycle>) {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).hook = match lifecycle {
            Some(Lifecycle::InHook(hook)) => Some(hook),
            _ => None,
        };
    }

    /// EC2 refuses the whole call over one id that it does not know.
    async fn describe(&self, ids: Vec<String>) -> Result<Option<BTreeMap<String, Sighting>>> {
        let call = self.clients().await?.ec2.describe_instances().set_instance_ids(Some(ids));
        let pages = call.into_paginator().items().send();
        let reservations = match pages.try_collect().await {
            Err(error) if error.code() == Some("InvalidInstanceID.NotFound") => return Ok(None),
            other => other.map_err(explain).context("DescribeInstances")?,
        };
        let sightings = reservations.iter().flat_map(|reservation| reservation.instances()).filter_map(|instance| {
            let sighting = match (instance.state().and_then(|state| state.name()), instance.private_ip_address()) {
                (Some(InstanceStateName::Running), Some(address)) => Sighting::Running(address.to_owned()),
                (Some(InstanceStateName::Terminated), _) => Sighting::Gone(Fate::Terminated),
                (Some(InstanceStateName::Stopped | InstanceStateName::ShuttingDown), _) => Sighting::Halted,
                _ => Sighting::Other,
            };
            Some((instance.instance_id()?.to_owned(), sighting))
        });
        Ok(Some(sightings.collect()))
    }

    async fn describe_zone(&self, ids: &BTreeSet<&str>) -> Result<BTreeMap<String, Sighting>> {
        let ids: Vec<String> = ids.iter().map(ToString::to_string).collect();
        let mut sightings = BTreeMap::new();
        match self.describe(ids.clone()).await? {
            Some(all) => sightings = all,
            None if ids.len() == 1 => {}
            None => {
                for id in &ids {
                    sightings.extend(self.describe(vec![id.clone()]).await?.into_iter().flatten());
                }
            }
        }
        for id in ids {
            sightings.entry(id).or_insert(Sighting::Gone(Fate::Forgotten));
        }
        Ok(sightings)
    }

    /// Zone by zone: while one is disrupted, every call that names an instance in it fails.
    async fn sightings<'a>(
        &self,
        instances: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<BTreeMap<String, Sighting>> {
        let mut zones: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (id, zone) in instances {
            zones.entry(zone).or_default().insert(id);
        }
        let mut answers = join_all(zones.values().map(|ids| self.describe_zone(ids))).await;
        if answers.iter().all(Result::is_err) {
            return answers.pop().unwrap_or_else(|| Ok(BTreeMap::new()));
        }
        Ok(answers.into_iter().flatten().flatten().collect())
    }

    async fn fleet(&self, members: &[Node]) -> Result<Fleet> {
        let name = self.name().await?;
        let mut pages = self
            .clients()
            .await?
            .autoscaling
            .describe_auto_scaling_groups()
            .auto_scaling_group_names(name)
            .into_paginator()
            .items()
            .send();
        let group = pages.try_next().await.map_err(explain).context("DescribeAutoScalingGroups")?;
        let group = group.with_context(|| format!("there is no Auto Scaling group {name:?}"))?;

        let own = group.instances().iter().find(|instance| instance.instance_id() == Some(&self.me.name));
        let warm = if own.is_none() { self.in_warm_pool().await? } else { None };
        let own = own.and_then(|own| Some(hooks::lifecycle(own.lifecycle_state()?.as_str(), &self.config)));
        self.note_own(own.or(warm.as_ref().map(|warm| warm.lifecycle)));

        let listed = group
            .instances()
            .iter()
            .filter_map(|instance| Some((instance.instance_id()?, instance.availability_zone()?)));
        // A member that was added by hand has no zone, and no instance that we know of.
        let members = members.iter().filter_map(|node| Some((node.name.as_str(), node.zone.as_deref()?)));
        let sightings = self.sightings(listed.chain(members)).await?;

        let mut halted_in_hook = Vec::new();
        let instances = group.instances().iter().filter_map(|instance| {
            let name = instance.instance_id()?.to_owned();
            let state = instance.lifecycle_state()?.as_str();
            let is_condemned = instance.health_status().is_some_and(|health| health.eq_ignore_ascii_case("unhealthy"));
            let lifecycle = match hooks::lifecycle(state, &self.config) {
                Lifecycle::Settled if is_condemned => Lifecycle::Changing,
                other => other,
            };
            let is_halted = matches!(sightings.get(&name), Some(Sighting::Halted | Sighting::Gone(Fate::Terminated)));
            halted_in_hook.extend((is_halted && lifecycle == Lifecycle::InHook(Hook::Terminate)).then(|| name.clone()));
            let endpoint = match sightings.get(&name) {
                Some(Sighting::Gone(Fate::Terminated)) => return None,
                Some(Sighting::Running(address)) => {
                    Some(Endpoint { address: address.clone(), ports: Ports::default() })
                }
                _ => None,
            };
            Some(Instance { name, endpoint, listing: listing(state), lifecycle, auxiliary: false })
        });
        let instances: Vec<Instance> = instances.chain(warm).collect();
        // An instance that the group still lists is not forgotten, whatever a stale EC2 says.
        let fates = sightings.into_iter().filter_map(|(id, sighting)| match sighting {
            Sighting::Gone(fate) if instances.iter().all(|instance| instance.name != id) => Some((id, fate)),
            _ => None,
        });
        let fates = fates.collect();
        let desired = group
            .desired_capacity()
            .and_then(|capacity| capacity.try_into().ok())
            .context("the group has no desired capacity")?;
        Ok(Fleet { desired, instances, fates, halted_in_hook })
    }
}

#[async_trait]
impl Discovery for Group {
    fn me(&self) -> &Node {
        &self.me
    }

    fn scope(&self) -> Fact<Scope> {
        let group = self.name.get().ok_or("this instance's group is not known yet")?;
        let name = self.deployment.clone().unwrap_or_else(|| group.clone());
        Ok(Scope { name, location: Some(format!("{}/{group}", self.place)), moved_to: Vec::new() })
    }

    async fn survey(&self, members: &[Node]) -> Result<Fleet> {
        self.fleet(members).await.map_err(|error| self.naming_the_proxy(error))
    }

    fn notices(&self) -> Notices {
        *self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn interruption(&self) {
        while !metadata::has_spot_notice(&self.metadata).await {
            tokio::time::sleep(SPOT_INTERVAL).await;
        }
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).interruption = true;
    }

    async fn request(&self, request: &Request) -> Result<bool> {
        let group = self.name().await?;
        let (client, Group { config, completed_hook: completed, .. }) = (&self.clients().await?.autoscaling, self);
        let requester = hooks::Requester { client, config, group, me: &self.me.name, completed };
        requester.send(request).await.map_err(|error| self.naming_the_proxy(error))
    }
}

/// A state that we do not know makes nobody leave.
fn listing(lifecycle_state: &str) -> Listing {
    let excluding = ["Terminat", "Detach", "EnteringStandby", "Standby", "Warmed"];
    if excluding.iter().any(|start| lifecycle_state.starts_with(start)) { Listing::Excluded } else { Listing::Wanted }
}
