//! What each action does to the world.

use super::host::{Host, SetAside};
use super::node::Supervisor;
use super::store::Write;
use super::tasks::Job;
use super::world::{Late, World};
use crate::model::{Action, Aside, Change, Endpoint, LocalState, Outcome};

impl World {
    /// None: a task has begun, and its outcome comes later.
    pub fn act(&mut self, h: usize, node: &mut Supervisor, action: &Action) -> Option<Outcome> {
        let result = match action {
            Action::Swap(record) => {
                let (expected, observed_at) = (node.record_tag, node.observed_at);
                self.write(h, Write::Swap { expected, record: record.clone(), observed_at })
            }
            Action::CopyRecord(record) => self.write(h, Write::Copy(record.clone())),
            Action::SaveState(state) => self.save_state(h, LocalState::clone(state)),
            Action::StartEtcd(launch) => self.reach_disk(h).map(|()| {
                self.hosts[h].started_blind = node.seen.store.is_err()
                    || self.store.versions.last().is_none_or(|newest| newest.tag != node.record_tag);
                self.hosts[h].started_knowing = self.knowledge_at_start(h, node, launch.generation);
                self.start_etcd(h, launch);
                node.etcd_exit = self.hosts[h].etcd.is_none().then(|| "failed to start".to_owned());
            }),
            Action::StopEtcd | Action::StopEtcdQuickly => {
                if node.seen.intake.is_some_and(|intake| intake.has_snapshot) {
                    self.coverage.count("learner restarted");
                }
                self.hosts[h].etcd = None;
                Ok(())
            }
            Action::Ask(endpoint, change) => self.ask(h, endpoint, change),
            Action::SetAside(aside) => {
                if let Some(data) = self.hosts[h].volume.member.filter(|_| node.seen.quorum.is_some()) {
                    self.rafts[data.raft].handed_over |= 1 << data.peer;
                }
                self.set_aside(h, *aside)
            }
            Action::DeleteAside => self.reach_disk(h).map(|()| {
                self.check_deletion(h, node.observed_at);
                self.hosts[h].volume.aside.clear();
            }),
            Action::KeepAside => self.reach_disk(h).map(|()| self.hosts[h].volume.aside.clear()),
            Action::Begin(task) => {
                node.job = Some(Job::new(task.clone(), self.after(10..1000), node.observed_at));
                return None;
            }
        };
        Some(result.map_or_else(|error| Outcome::Failed(error.to_owned()), |()| Outcome::Done))
    }

    pub fn reach_disk(&mut self, h: usize) -> Result<(), &'static str> {
        if self.hosts[h].until.no_disk > self.now { Err("I/O error") } else { Ok(()) }
    }

    pub fn save_state(&mut self, h: usize, state: LocalState) -> Result<(), &'static str> {
        self.reach_disk(h)?;
        if let Some(why) = state.data.as_ref().and_then(|data| data.stopped_for_good.as_ref()) {
            note!(self, "n{h}: has stopped for good: {why}");
            if why.contains("cut short") {
                self.excuse_a_false_stalemate();
            }
            if self.hosts[h].was_told_to_leave {
                self.destroy(self.hosts[h].volume.member);
            }
        }
        self.hosts[h].volume.state = Some(state);
        Ok(())
    }

    /// A limit: each of these looks like members that were restarted without a quorum.
    fn excuse_a_false_stalemate(&mut self) {
        let hung = |host: &Host| host.until.etcd_frozen > 0 && host.until.etcd_frozen + 10_000 > self.now;
        // An etcd that has died unreported, or has yet to be started, under a supervisor that is stalled.
        let is_unreported = |host: &Host| {
            let stalled = host.supervisor.as_ref().filter(|it| it.decided_at + 10_000 < self.now);
            host.etcd.is_none() && stalled.is_some_and(|it| it.status.is_some())
        };
        // A member that the others cannot find, because etcd has not been told of its new address.
        let has_moved = |host: &Host| {
            host.volume.member.is_some_and(|it| self.rafts[it.raft].peers[it.peer].address != host.address)
        };
        if self.hosts.iter().any(hung) || self.thawed_at.is_some_and(|at| at + 10_000 > self.now) {
            self.excuse("limit: etcd hangs while a change of membership is in doubt");
        } else if self.hosts.iter().any(is_unreported) {
            self.excuse("limit: etcd is down under a stalled supervisor while a change of membership is in doubt");
        } else if self.hosts.iter().any(has_moved) {
            self.excuse("limit: members have moved while a change of membership is in doubt");
        }
    }

    fn set_aside(&mut self, h: usize, aside: Aside) -> Result<(), &'static str> {
        self.reach_disk(h)?;
        if aside == Aside::Discard {
            self.check_discard(h);
        }
        let volume = &mut self.hosts[h].volume;
        if let Some(data) = volume.replace_member(None).filter(|_| !matches!(aside, Aside::Keep | Aside::Discard)) {
            let note = if let Aside::UntilReplaced(reached) = aside { Some(reached) } else { None };
            let revision = self.rafts[data.raft].view(data.peer).revision;
            volume.aside.push(SetAside { at: self.now, data, revision, note });
        }
        if self.chance(self.rates.crash * 5) {
            self.trouble(h, self.now);
            return Err("cut short");
        }
        self.hosts[h].volume.state.iter_mut().for_each(|state| state.data = None);
        Ok(())
    }

    fn ask(&mut self, h: usize, endpoint: &Endpoint, change: &Change) -> Result<(), &'static str> {
        let asked = self.proposer(h, endpoint, change).ok_or("no answer")?;
        let (raft, is_checked) = (asked.raft, !self.admits_at_once(asked));
        if *change == Change::AddLearner && self.is_too_soon_to_add(raft) {
            if is_checked {
                return Err("unhealthy cluster");
            }
            self.coverage.count("admitted at once");
        }
        if !self.chance(self.rates.timeout * 2) {
            return self.change_members(raft, h, change, is_checked);
        }
        if self.rng.bool() {
            self.change_members(raft, h, change, is_checked)?;
        } else {
            let lands_at = self.after(0..30_000);
            self.late.push((lands_at, Late::Change { raft, from: h, change: change.clone(), is_checked }));
        }
        Err("timed out")
    }
}
