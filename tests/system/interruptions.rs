//! SIGKILL, and second disasters, in the middle of a join or a recovery.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use crate::harness::node::kill;
use crate::harness::s3_proxy::Fault;
use crate::harness::{Clients, Node, Platform, Site, until};

/// Where each node's log ends now.
fn marks(nodes: &[Rc<Node>]) -> Vec<usize> {
    nodes.iter().map(|node| node.log().len()).collect()
}

/// Returns as soon as one of the nodes logs these words, so that a kill lands within that step or right after it.
async fn logged(nodes: &[Rc<Node>], marks: &[usize], words: &str) -> Rc<Node> {
    let watch = async {
        loop {
            if let Some((node, _)) = nodes.iter().zip(marks).find(|(node, mark)| node.log()[**mark..].contains(words)) {
                return node.clone();
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(150), watch).await.unwrap_or_else(|_| panic!("nobody logged {words:?}"))
}

#[tokio::test]
async fn a_join_survives_a_kill_at_each_step() {
    let site = Site::running(Platform::Static, 3).await;
    let (before, clients, joiner) = (site.healthy().await, Clients::start(&site), &site.nodes[2..]);
    for step in [
        "is lost",
        "recording: removing",
        "is joining",
        "asking etcd to add",
        "starting etcd",
        "promoting",
        "asking etcd to promote",
    ] {
        let marks = marks(&site.nodes);
        site.wipe_and_restart(joiner).await;
        logged(&site.nodes, &marks, step).await;
        kill(joiner).await;
        site.start_all();
        assert_eq!(site.healthy().await, before, "after a kill at {step:?}");
    }
    clients.assert_nothing_lost(&site).await;
    site.assert_members_agree().await;
}

/// Wipes one of two nodes, and returns the generation that ends once its recovery has come to this step.
async fn lose_the_quorum_until(site: &Site, step: &str) -> u64 {
    let generation = site.healthy().await.generation;
    site.put("step", step).await;
    // A second write makes the survivor's log say that the first is committed.
    site.put("later", step).await;
    let marks = marks(&site.nodes);
    site.wipe_and_restart(&site.nodes[1..]).await;
    logged(&site.nodes, &marks, step).await;
    generation
}

#[tokio::test]
async fn a_recovery_survives_a_kill_of_every_node_at_each_step() {
    let site = Site::running_with(Platform::Static, 2, json!({"recovery": {"wait": "20s"}})).await;
    let steps = [
        "is lost",
        "recovering:",
        "stopping etcd",
        "uploading this node's data",
        "setting the old data aside",
        "is forming generation",
        "building generation",
        "recording: generation",
        "copying the record",
        "starting etcd",
    ];
    for step in steps {
        let generation = lose_the_quorum_until(&site, step).await;
        kill(&site.nodes).await;
        site.start_all();
        assert_eq!(site.recovered_to(generation + 1).await.generation, generation + 1);
        assert_eq!(site.value("step").await.unwrap(), step);
    }
}

#[tokio::test]
async fn a_second_disaster_strikes_during_the_first() {
    let site = Site::running_with(Platform::Static, 2, json!({"recovery": {"wait": "8s"}})).await;
    for step in ["building generation", "recording: generation", "starting etcd"] {
        let generation = lose_the_quorum_until(&site, step).await;
        site.wipe_and_restart(&site.nodes).await;
        site.recovered_to(generation + 1).await;
        assert_eq!(site.value("step").await.unwrap(), step);
    }
}

#[tokio::test]
async fn a_claim_whose_builder_dies_is_taken_over() {
    let site = Site::running_with(Platform::StaticOnS3, 3, json!({"recovery": {"wait": "6s"}})).await;
    site.put("key", "value").await;
    site.save_snapshot().await;
    site.store.fail(Fault::RefuseSnapshotDownloads);
    let marks = marks(&site.nodes);
    site.wipe_and_restart(&site.nodes).await;
    let builder = logged(&site.nodes, &marks, "building generation 2").await;
    kill(std::slice::from_ref(&builder)).await;
    site.store.mend();
    until("another node serves", async || site.others(&builder)[0].is_ready().await).await;
    site.start_all();
    assert_eq!(site.healthy().await.generation, 2);
    assert_eq!(site.value("key").await.unwrap(), "value");
}

/// A cluster of one, with a key that no snapshot has, and a second node that is held as a learner.
async fn with_a_learner() -> (Site, Rc<Node>) {
    let mut site = Site::running_with(
        Platform::StaticOnS3,
        1,
        json!({"unhealthy-member-ttl": "6s", "snapshot": {"journal-interval": 0}}),
    )
    .await;
    let revision = site.put("key", "in no snapshot").await;
    site.store.fail(Fault::RefusePromotions);
    let learner = site.add_node(None).await;
    site.reload_all().await;
    site.start_all();
    until("the learner has the data", async || learner.status().await["revision"] == revision).await;
    assert!(learner.etcd().await.status().await.unwrap().is_learner());
    (site, learner)
}

#[tokio::test]
async fn a_joiner_that_dies_is_removed_and_the_next_one_joins() {
    let (mut site, learner) = with_a_learner().await;
    kill(std::slice::from_ref(&learner)).await;
    site.unlist(&learner);
    until("it is removed", async || site.history().await.contains("its join has stalled")).await;
    site.store.mend();
    site.grow(2).await;
    assert_eq!(site.healthy().await.generation, 1);
}

#[tokio::test]
async fn a_learner_that_is_all_that_is_left_gives_a_clean_cluster() {
    let (site, _) = with_a_learner().await;
    site.wipe_and_restart(&site.nodes[..1]).await;
    until("the recovery begins", async || site.history().await.contains("recovering:")).await;
    site.store.mend();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}

#[tokio::test]
async fn a_quorum_that_is_lost_beside_a_learner_is_rebuilt_from_the_voter_that_is_left() {
    let mut site = Site::running_with(Platform::StaticOnS3, 2, json!({"snapshot": {"journal-interval": 0}})).await;
    let revision = site.put("key", "in no backup").await;
    site.store.fail(Fault::RefusePromotions);
    site.grow(3).await;
    until("the learner has the data", async || site.nodes[2].status().await["revision"] == revision).await;
    site.wipe_and_restart(&site.nodes[..1]).await;
    until("the recovery begins", async || site.history().await.contains("recovering:")).await;
    site.store.mend();
    assert_eq!(site.recovered_to(2).await.generation, 2);
    assert_eq!(site.value("key").await.unwrap(), "in no backup");
    site.assert_members_agree().await;
}
