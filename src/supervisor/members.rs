//! What etcd's members say: of a cluster that the record names, or of one that is to be adopted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::future::{FutureExt, join_all, select_ok};
use warden_core::model::{Cluster, Endpoint, EtcdMember, Id, MemberList, Probe};

use crate::etcd::{Client, Dialer, Refused};

#[derive(Default)]
pub struct Answers {
    pub probes: BTreeMap<Id, Probe>,
    pub quorum: Option<MemberList>,
    pub applied: Option<MemberList>,
    /// The members that are up but cannot be asked, and why.
    pub refusals: BTreeMap<Id, String>,
    /// Whether our own member has auth on, if it has shown that.
    pub auth_on: Option<bool>,
}

/// `own` is the member that runs here, which is asked at its true address and is preferred for the member list.
pub async fn ask_members(dialer: &Dialer, cluster: Option<&Cluster>, own: Option<(Id, &Endpoint)>) -> Answers {
    let Some(cluster) = cluster else { return Answers::default() };
    ask(dialer, cluster.id, cluster.members.iter().map(|member| (member.id, &member.node.endpoint)).collect(), own)
        .await
}

pub(super) async fn ask<'a>(
    dialer: &Dialer,
    cluster: Id,
    mut endpoints: BTreeMap<Id, &'a Endpoint>,
    own: Option<(Id, &'a Endpoint)>,
) -> Answers {
    endpoints.extend(own);
    dialer.retain(|known| endpoints.values().any(|endpoint| *endpoint == known));
    let probe = async |(id, endpoint): (&Id, &&Endpoint)| (*id, dialer.probe(endpoint, cluster, *id).await);
    let (mut answering, mut refusals) = (BTreeMap::<Id, (Client, Probe)>::new(), BTreeMap::new());
    let mut wants_a_login = false;
    let mut note_failure = |id: Id, error: anyhow::Error| {
        wants_a_login |=
            own.is_some_and(|(own, _)| own == id) && error.downcast_ref().is_some_and(Refused::is_for_auth);
        let address = endpoints.get(&id).map_or("", |endpoint| &endpoint.address);
        if error.is::<Refused>() {
            let why = format!(
                "etcd at {address} is up, but cannot be asked: {error}; check the certificates and users on both sides"
            );
            refusals.insert(id, why);
        }
    };
    for (id, answer) in join_all(endpoints.iter().map(probe)).await {
        match answer {
            Ok(answer) => drop(answering.insert(id, answer)),
            Err(error) => note_failure(id, error),
        }
    }
    let own = own.and_then(|(id, _)| answering.get_key_value(&id));

    let mut quorum = None;
    if let Some((id, (client, probe))) = own.filter(|(_, (_, probe))| probe.leader.is_some()) {
        quorum = client.current_members().await.map_err(|error| note_failure(*id, error)).ok();
        if let Some(list) = quorum.as_mut().filter(|_| probe.leader == Some(*id)) {
            list.position = client.position().await.ok();
        }
    }
    if quorum.is_none() {
        let others =
            answering.iter().filter(|(id, (_, probe))| probe.leader.is_some() && own.is_none_or(|(own, _)| own != *id));
        let reads: Vec<_> = others.map(|(_, (client, _))| client.current_members().boxed()).collect();
        if !reads.is_empty() {
            quorum = select_ok(reads).await.ok().map(|(list, _)| list);
        }
    }
    let applied = match own {
        Some((_, (client, _))) if quorum.is_none() => client.applied_members().await.ok(),
        _ => None,
    };
    // Another etcd may have taken over the address since the probe.
    let quorum = quorum.filter(|list| answering.contains_key(&list.from));
    let auth_on = wants_a_login.then_some(true).or(quorum.as_ref().and_then(|list| Some(list.position?.auth_is_on())));
    let probes = answering.into_iter().map(|(id, (_, probe))| (id, probe)).collect();
    Answers { probes, quorum, applied, refusals, auth_on }
}

/// The cluster behind these endpoints, with its members as one of them lists them.
pub async fn find_cluster(dialer: &Dialer, seeds: &[Endpoint]) -> Result<(Id, Vec<EtcdMember>)> {
    let look = async |seed: &Endpoint| {
        let found = async {
            let client = dialer.connect(seed).await?;
            anyhow::Ok((client.status().await?.cluster, client.applied_members().await?.members))
        };
        found.await.with_context(|| format!("cannot ask etcd at {}", seed.authority(seed.ports.client)))
    };
    let answers = join_all(seeds.iter().map(look)).await;
    let ids: BTreeSet<Id> = answers.iter().flatten().map(|(id, _)| *id).collect();
    ensure!(ids.len() <= 1, "the URLs in `join` lead to {} clusters; list the members of one", ids.len());
    answers.into_iter().min_by_key(Result::is_err).context("there is no URL to ask")?
}
