//! Gathers an observation, in the order that `plan::Observation` prescribes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Node;
use super::audit::{LeadersWord, ask_leader, list_journal};
use super::fleet::FleetWatch;
use super::members::{ask, ask_members, find_cluster};
use crate::cluster::{Endpoint, Generation, Id, Phase, Record, Report, Seat, Tail};
use crate::durable::blocking;
use crate::etcd::{Fingerprint, foreign_below, read_contents, read_foreign};
use crate::http::Peers;
use crate::plan::{
    self, Audit, Contents, Disk, Fact, Files, ForeignData, Memory, Observation, Probe, Settings, StoreView, Strangers,
    Task,
};
use crate::store::Version;

const TIMEOUT: Duration = Duration::from_secs(15);
/// For a member that could start on its own data, or a node that is told to stop.
const BRIEF_TIMEOUT: Duration = Duration::from_secs(2);
/// A snapshot is due at 12,000 segments, which are twelve requests.
const JOURNAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Listing the store is what costs money, so a healthy node does it only on every so many turns.
const GLANCES_PER_LOOK: u32 = 12;
const STIR_CHECK: Duration = Duration::from_millis(250);

pub struct Look {
    pub running: Option<Id>,
    pub task: Option<Task>,
    pub stopping: bool,
    /// As this node writes it.
    pub tail: Option<Arc<Tail>>,
    /// All was well last time: reuse the listings, and do not ask the other supervisors.
    pub glance: bool,
}

pub struct Observer {
    node: Arc<Node>,
    pub fleet: FleetWatch,
    peers: Peers,
    started: Instant,
    boot: Id,
    me: Seat,
    listed: Option<StoreView>,
    glances: u32,
    /// The journal as it was last listed, while a generation is to be built from it.
    tail: Option<Arc<Tail>>,
    /// The running generation's journal, as it was last listed.
    audited: Option<Arc<Tail>>,
    /// The node whose member led at the last look, unless that was ours.
    leader: Option<(String, Endpoint)>,
    /// What `member/` held when its files were last read. None: they could not be.
    contents: Option<(Fingerprint, Option<Contents>)>,
    /// The last look at the store was brief, and too brief. One that is merely slow gets its time on the next.
    cut_short: bool,
    /// As it was read before etcd began to write to it.
    foreign: Option<ForeignData>,
    /// Of the last observation.
    pub refusals: Vec<String>,
}

async fn fact<T>(limit: Duration, what: impl std::fmt::Display, read: impl Future<Output = Result<T>>) -> Fact<T> {
    match tokio::time::timeout(limit, read).await {
        Ok(result) => result.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("{what} does not answer")),
    }
}

impl Observer {
    pub(super) fn new(node: Arc<Node>) -> Result<Observer> {
        Ok(Observer {
            fleet: FleetWatch::start(node.discovery.clone(), node.calls.clone(), node.config.check_interval),
            peers: Peers::new()?,
            started: Instant::now(),
            boot: Id(fastrand::u64(..)),
            me: Seat { plain_peer: node.config.has_plain_peers(), ..node.discovery.me().clone() },
            listed: None,
            glances: 0,
            tail: None,
            audited: None,
            leader: None,
            contents: None,
            cut_short: false,
            foreign: None,
            refusals: Vec::new(),
            node,
        })
    }

    /// Also returns the version of the record that was seen, for a swap.
    pub async fn observe(
        &mut self,
        look: Look,
        memory: &Memory,
        settings: &Settings,
    ) -> (Observation, Option<Version>) {
        if self.me.mount.is_empty() {
            self.fleet.first_answer().await;
        }
        let disk = self.disk().await;
        let state = disk.as_ref().ok().and_then(|disk| disk.state.as_ref());
        let data = state.and_then(|state| state.data.as_ref());
        let is_foreign = disk.as_ref().is_ok_and(|disk| disk.state.is_none() && disk.files == Files::Whole);
        let foreign = if is_foreign { Some(self.foreign_data(look.running).await) } else { None };
        let is_blank = disk.as_ref().is_ok_and(|disk| disk.state.is_none() && disk.files == Files::Missing);
        let data_below = if is_blank { self.data_below().await } else { None };
        let is_at_rest = look.running.is_none() && disk.as_ref().is_ok_and(|disk| disk.files == Files::Whole);
        let contents = if is_at_rest && data.is_some() { self.contents().await } else { None };
        let could_start =
            is_at_rest && !look.stopping && data.is_some_and(|data| data.retired.is_none() && !data.provisional);
        let ledger = &self.node.ledger;
        let reachable =
            if could_start { fact(BRIEF_TIMEOUT, &ledger.store, ledger.record()).await.map(drop) } else { Ok(()) };
        let store = match reachable {
            // etcd's start waits for a store that answers, but not for one that does not.
            Err(error) if !self.cut_short => Err(error),
            _ => self.store(look.glance, if look.stopping { BRIEF_TIMEOUT } else { TIMEOUT }).await,
        };
        self.cut_short = could_start && !self.cut_short && store.is_err();
        let version = store.as_ref().ok().map(|(_, version)| version.clone());
        let store = store.map(|(view, _)| view);

        let (stored, held) = (store.as_ref().ok().and_then(|store| store.record.valid()), memory.newest_record(state));
        let cluster = plan::cluster_to_observe(stored, held, data.is_some());
        let word = match &self.leader {
            _ if look.stopping || !memory.wants_leaders_word(self.started.elapsed(), settings) => {
                LeadersWord::default()
            }
            Some(leader) => ask_leader(&self.peers, leader).await,
            None => LeadersWord { journalled: look.tail.as_ref().map(|tail| tail.end()), can_mend: false },
        };
        let audit = match (&store, cluster.filter(|_| !look.stopping)) {
            (Ok(store), Some(cluster)) => {
                let wanted = memory.audit(self.started.elapsed(), word.journalled, look.glance, settings);
                self.audit(store, cluster.generation, wanted, memory).await
            }
            _ => None,
        };
        let members = cluster.iter().flat_map(|cluster| &cluster.members).map(|member| &member.seat);
        let claimant = stored.iter().filter_map(|record| record.claim.as_ref()).map(|claim| &claim.seat);
        let seats: Vec<Seat> = members.chain(claimant).cloned().collect();
        // The cloud is asked about those that have a zone, whichever it is.
        let eco = store.iter().filter_map(|store| plan::eco_instance(store.eco_writer.as_deref()?));
        let eco = eco.map(|name| Seat { name: name.to_owned(), zone: Some(String::new()), ..self.me.clone() });
        self.fleet.ask_about(seats.iter().cloned().chain(eco).collect());
        let copy = store.as_ref().ok().and_then(|store| store.record_copy.as_ref());
        let fleet = self.fleet.latest().map(|fleet| fleet.without_retired(stored.or(held).or(copy)));
        let scope = self.node.discovery.scope();

        let seeds = match look.running {
            _ if stored.or(held).is_some() || look.stopping => &[],
            Some(_) => std::slice::from_ref(&self.me.endpoint),

            None => &self.node.config.join.endpoints[..],
        };
        let found = match seeds {
            [] => None,
            _ => Some(fact(TIMEOUT, "etcd", find_cluster(&self.node.dialer, seeds)).await),
        };
        let adopted = found.iter().flatten().flat_map(|(_, members)| members);

        let own = look.running.map(|member| (member, &self.me.endpoint));
        let listed = fleet.iter().flat_map(|fleet| &fleet.instances);
        let listed = listed.filter_map(|instance| Some((&instance.name, instance.endpoint.as_ref()?)));
        let others = seats.iter().map(|seat| (&seat.name, &seat.endpoint));
        let others = others.chain(adopted.clone().map(|member| (&member.name, &member.endpoint))).chain(listed);
        // A member that is to be adopted may have our name.
        let is_other =
            |name: &String, endpoint| *name != self.me.name || found.is_some() && endpoint != &self.me.endpoint;
        let others = others.filter(|(name, endpoint)| is_other(name, *endpoint) && !look.glance && !look.stopping);
        // An etcd that is about to be stopped is asked nothing: the stop must not wait for a dead peer.
        let asked = cluster.filter(|_| !look.stopping || look.running.is_none());
        let etcd = async {
            match &found {
                Some(Ok((id, _))) => {
                    ask(&self.node.dialer, *id, adopted.map(|it| (it.id, &it.endpoint)).collect(), own).await
                }
                _ => ask_members(&self.node.dialer, asked, own).await,
            }
        };
        let (etcd, statuses) = tokio::join!(etcd, self.peers.statuses(others));
        let strangers = Strangers { data: foreign, data_below, cluster: found.map(|found| found.map(|(id, _)| id)) };
        self.refusals = etcd.refusals;
        let leader = etcd.quorum.as_ref().and_then(|list| etcd.probes.get(&list.from)?.leader);
        let leader = leader.filter(|id| Some(*id) != look.running).and_then(|id| cluster?.member(id));
        let leader = leader.map(|member| (member.seat.name.clone(), member.seat.endpoint.clone()));
        let leader_can_mend = word.can_mend && self.leader == leader;
        self.leader = leader;
        let live: BTreeMap<String, Report> =
            statuses.into_iter().filter_map(|(name, status)| Some((name, status.report?))).collect();

        // On its first start, etcd may have written its files since we looked, and must not seem to have lost them.
        let answers = look.running.is_some_and(|member| etcd.probes.contains_key(&member));
        let lacks_files = disk.as_ref().is_ok_and(|disk| disk.files != Files::Whole);
        let disk = if answers && lacks_files { self.disk().await } else { disk };

        let first_boot = store.is_ok() && stored.is_none_or(|record: &Record| record.phase == Phase::Forming);
        let external = match &self.node.external {
            Some(external) if first_boot => {
                let catalog = async { external.with_ecos(external.catalog().await?).await };
                Some(fact(TIMEOUT, &external.store, catalog).await)
            }
            Some(_) => Some(Err("it is read at first boot only".to_owned())),
            None => None,
        };
        let other = external.as_ref().and_then(|catalog| catalog.as_ref().ok());
        let base = store.as_ref().ok().and_then(|store| plan::journal_to_observe(store, other, memory));
        let listed = self.tail.take();
        let tail = match base.filter(|_| !look.stopping) {
            Some(base) => {
                let ledger = self.node.external.as_ref().filter(|_| other.is_some()).unwrap_or(&self.node.ledger);
                let tail = fact(JOURNAL_TIMEOUT, &ledger.store, list_journal(ledger, base, listed)).await;
                self.tail = tail.clone().ok();
                Some(tail)
            }
            None => look.tail.map(Ok),
        };
        let observation = Observation {
            uptime: self.started.elapsed(),
            time: crate::clock::now(),
            random: Id(fastrand::u64(..)),
            me: self.me.clone(),
            boot: self.boot,
            stopping: look.stopping,
            scope,
            fleet,
            notices: self.node.discovery.notices(),
            store,
            external,
            tail,
            audit,
            leader_can_mend,
            disk,
            contents,
            strangers,
            running: look.running,
            task: look.task,
            probes: etcd.probes,
            quorum: etcd.quorum,
            applied: etcd.applied,
            impostors: BTreeSet::new(),
            auth_on: etcd.auth_on,
            live,
        };
        (observation, version)
    }

    async fn disk(&mut self) -> Fact<Disk> {
        let data_dir = self.node.data_dir.clone();
        let inspect = blocking(move || {
            data_dir.claim()?;
            // The mount is read first: a volume that appears in between then looks missing, not empty.
            Ok((data_dir.mount()?, data_dir.inspect()?))
        });
        let (mount, disk) = fact(TIMEOUT, "the disk", inspect).await?;
        self.me.mount = mount;
        Ok(disk)
    }

    /// Reading the log takes a moment, so it is read again only when it has changed.
    async fn contents(&mut self) -> Option<Contents> {
        let (data_dir, known) = (self.node.data_dir.clone(), self.contents.clone());
        let read = blocking(move || {
            let fingerprint = data_dir.fingerprint()?;
            if let Some(known) = known.filter(|(known, _)| *known == fingerprint) {
                return Ok(known);
            }
            // etcd has the last word on files that we cannot read.
            let contents = read_contents(data_dir.root()).inspect_err(|error| tracing::debug!("member/: {error:#}"));
            Ok((fingerprint, contents.ok()))
        });
        self.contents = fact(TIMEOUT, "the disk", read).await.ok();
        self.contents.as_ref()?.1
    }

    async fn audit(
        &mut self,
        store: &StoreView,
        generation: Generation,
        wanted: Audit,
        memory: &Memory,
    ) -> Option<Fact<Arc<Tail>>> {
        let base = plan::journal_to_audit(store, generation, memory).filter(|_| wanted != Audit::Nothing)?;
        let (ledger, known) = (&self.node.ledger, self.audited.clone().filter(|_| wanted == Audit::New));
        let tail = fact(TIMEOUT, &ledger.store, list_journal(ledger, base, known)).await;
        self.audited = tail.clone().ok().or(self.audited.take());
        Some(tail)
    }

    async fn data_below(&self) -> Option<String> {
        let root = self.node.data_dir.root().to_owned();
        let found = fact(TIMEOUT, "the disk", blocking(move || Ok(foreign_below(&root)))).await;
        found.ok().flatten().map(|folder| folder.display().to_string())
    }

    async fn foreign_data(&mut self, running: Option<Id>) -> Fact<ForeignData> {
        if let Some(known) = self.foreign.as_ref().filter(|known| Some(known.member) == running) {
            return Ok(known.clone());
        }
        let root = self.node.data_dir.root().to_owned();
        let found = fact(TIMEOUT, "the disk", blocking(move || read_foreign(&root))).await;
        self.foreign = found.clone().ok();
        found
    }

    async fn store(&mut self, glance: bool, limit: Duration) -> Fact<(StoreView, Version)> {
        let ledger = &self.node.ledger;
        let listed = self.listed.take().filter(|_| glance && self.glances < GLANCES_PER_LOOK);
        self.glances = if listed.is_some() { self.glances + 1 } else { 0 };
        let read = async {
            match listed {
                Some(listed) => {
                    ledger.record().await.map(|(record, version)| (StoreView { record, ..listed }, version))
                }
                None => ledger.view().await,
            }
        };
        let (view, version) = fact(limit, &ledger.store, read).await?;
        self.listed = Some(view.clone());
        Ok((view, version))
    }
}

/// Returns once our etcd has another leader or other alarms than it had. Asking it costs nothing, unlike a look.
pub(super) async fn stirring(node: &Node, seen: &Observation) {
    let Some(before) = seen.running.and_then(|member| seen.probes.get(&member)) else {
        return std::future::pending().await;
    };
    let alarms = |probe: &Probe| probe.alarms.iter().copied().collect::<BTreeSet<_>>();
    loop {
        tokio::time::sleep(STIR_CHECK).await;
        let status = async { node.dialer.client(&seen.me.endpoint).await?.status().await };
        if !status.await.is_ok_and(|now| now.probe.leader == before.leader && alarms(&now.probe) == alarms(before)) {
            return;
        }
    }
}
