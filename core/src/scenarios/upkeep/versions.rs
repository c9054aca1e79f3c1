//! Which versions of etcd may join, and which may start on a member's data.

use crate::scenarios::cases::{each_prevents, prepared};
use crate::scenarios::prelude::*;

fn version(text: &str) -> EtcdVersion {
    text.parse().unwrap()
}

/// `a` has been stopped, and has etcd `own` now. The others run `theirs`, as `a` did.
fn replaced(theirs: &str, own: &str) -> Scenario {
    prepared(three_voters(), |it| {
        it.settings.etcd = version(theirs);
        it.all_say(|probe| probe.version = Some(version(theirs))).is_healthy().etcd_stopped();
        it.settings.etcd = version(own);
    })
}

#[test]
fn a_node_joins_or_starts_only_if_its_etcd_fits_the_oldest_member() {
    for (own, oldest, refusal) in [
        ("3.6.0", "3.6.18", None),
        ("3.6.0", "3.5.26", None),
        ("3.7.0", "3.6.11", None),
        ("3.6.18", "3.5.25", Some("3.5.26 or a later")),
        ("3.7.0", "3.6.10", Some("3.6.11 or a later")),
        ("3.7.0", "3.5.30", Some("skips a version")),
        ("3.5.30", "3.6.0", Some("is older")),
    ] {
        let mut newcomer = voters(&[B, C]);
        (newcomer.settings.etcd, newcomer.probe(C).version) = (version(own), Some(version(oldest)));
        for (mut scenario, kind) in [(newcomer, ActionKind::Swap), (replaced(oldest, own), ActionKind::StartEtcd)] {
            match refusal {
                Some(words) => scenario.waits_saying(words),
                None => scenario.does(kind),
            };
        }
    }
}

#[test]
fn an_older_version_fits_once_a_downgrade_has_named_it() {
    replaced("3.6.18", "3.5.30").all_say(|probe| probe.downgrade_to = Some(5)).does(ActionKind::StartEtcd);
}

#[test]
fn the_version_that_last_ran_on_the_data_may_always_start() {
    replaced("3.6.18", "3.6.1").all_say(|probe| probe.version = Some(version("3.7.0"))).does(ActionKind::StartEtcd);
}

#[test]
fn a_node_that_hears_from_nobody_goes_by_what_it_noted_and_by_its_data() {
    replaced("3.5.25", "3.6.18").silent(&[B, C]).waits_saying("3.5.26 or a later");
    replaced("3.5.30", "3.7.0").silent(&[B, C]).with(|it| it.data().oldest_etcd = None).waits_saying("skips a version");
}

#[test]
fn a_noted_patch_no_longer_counts_once_all_answer_and_another_member_has_gone_ahead() {
    let start = || {
        prepared(replaced("3.5.25", "3.6.18"), |it| {
            (it.probe(B).version, it.probe(C).version) = (Some(version("3.6.18")), Some(version("3.5.26")));
        })
    };
    each_prevents(
        start,
        |it| it.would(ActionKind::StartEtcd),
        &[|it| _ = it.silent(&[C]), |it| it.probe(B).version = Some(version("3.5.26"))],
    );
}

#[test]
fn peers_with_and_without_tls_are_not_mixed() {
    voters(&[B, C]).with(|it| it.seen.me.plain_peer = true).waits(Wait::PeerScheme { plain: false });
    three_voters()
        .etcd_stopped()
        .with(|it| it.member(A).node.plain_peer = true)
        .waits(Wait::PeerScheme { plain: true });
}
