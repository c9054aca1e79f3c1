//! Data that this node must neither start nor touch. The supervisor exits, and says what to do.

use crate::model::{Disk, Files, OwnData};
use crate::plan::shared::{PASS, Rule, Situation, exit};

pub fn refuse_foreign_data(situation: &Situation, disk: &Disk) -> Rule {
    let Some(state) = &disk.state else {
        if disk.files == Files::Missing {
            return PASS;
        }
        return exit(Some(
            "etcd.data-dir holds part of an etcd's data, and it was not touched; to adopt it, put its log in member/wal \
             and its database in member/snap, or else move it away"
                .to_owned(),
        ));
    };
    let Some(data) = state.data.as_ref().filter(|data| !data.provisional) else { return PASS };
    refuse_replaced_files(situation, data)?;
    if let Some(minor) = data.etcd_minor.filter(|minor| *minor > situation.settings.etcd.minor + 1) {
        return exit(Some(format!(
            "the data in etcd.data-dir was last run by etcd 3.{minor}, which etcd 3.{} cannot follow; install 3.{minor} again",
            situation.settings.etcd.minor
        )));
    }
    let ours =
        situation.seen.store.as_ref().ok().filter(|_| situation.may_write()).and_then(|store| store.deployment());
    let foreign = match (ours, &situation.seen.scope) {
        (Some(ours), _) => ours != state.record.deployment,
        (None, Ok(scope)) => scope.name != state.record.scope.name,
        (None, Err(_)) => false,
    };
    if foreign {
        return exit(Some(format!(
            "etcd.data-dir holds data of another deployment ({}, id {}), and it was not touched; correct `name`, \
             `snapshot` or `etcd.data-dir` in the configuration, or move that data away",
            state.record.scope, state.record.deployment
        )));
    }
    PASS
}

pub fn refuse_replaced_files(situation: &Situation, data: &OwnData) -> Rule {
    if situation.seen.contents.is_none_or(|found| (found.cluster, found.member) == (data.cluster, data.member)) {
        return PASS;
    }
    exit(Some(
        "member/ in etcd.data-dir has been replaced, as by `etcdutl snapshot restore`, and was neither started nor \
         touched; to restore a snapshot, move member/ away, start etcd-warden, and run `etcd-warden restore --file`"
            .to_owned(),
    ))
}
