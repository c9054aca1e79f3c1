//! SIGKILL, and second disasters, in the middle of a join or a recovery.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;

use crate::harness::node::kill;
use crate::harness::{Clients, Node, Platform, Site, assert_contains, until};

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
        let generation = site.healthy().await.generation;
        site.put("step", step).await;
        // A second write makes the survivor's log say that the first is committed.
        site.put("later", step).await;
        let marks = marks(&site.nodes);
        site.wipe_and_restart(&site.nodes[1..]).await;
        logged(&site.nodes, &marks, step).await;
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
        let generation = site.healthy().await.generation;
        site.put("step", step).await;
        site.put("later", step).await;
        let marks = marks(&site.nodes);
        site.wipe_and_restart(&site.nodes[1..]).await;
        logged(&site.nodes, &marks, step).await;
        site.wipe_and_restart(&site.nodes).await;
        site.recovered_to(generation + 1).await;
        assert_eq!(site.value("step").await.unwrap(), step);
    }
}

#[tokio::test]
async fn a_claim_whose_builder_dies_is_taken_over() {
    let site = Site::running_with(Platform::Static, 3, json!({"recovery": {"wait": "6s"}})).await;
    site.put("key", "value").await;
    site.save_snapshot().await;
    let marks = marks(&site.nodes);
    site.wipe_and_restart(&site.nodes).await;
    let builder = logged(&site.nodes, &marks, "building generation 2").await;
    kill(std::slice::from_ref(&builder)).await;
    until("another node serves", async || site.others(&builder)[0].is_ready().await).await;
    site.start_all();
    assert_eq!(site.healthy().await.generation, 2);
    assert_eq!(site.value("key").await.unwrap(), "value");
}

#[tokio::test]
async fn a_joiner_that_dies_is_removed_and_the_next_one_joins() {
    let mut site = Site::running_with(Platform::Static, 1, json!({"unhealthy-member-ttl": "6s"})).await;
    let doomed = [site.add_node(None).await];
    site.start_all();
    logged(&doomed, &[0], "starting etcd").await;
    kill(&doomed).await;
    site.unlist(&doomed[0]);
    site.grow(2).await;
    assert_eq!(site.healthy().await.generation, 1);
    assert_contains(site.history().await, "its join has stalled");
}

#[tokio::test]
async fn a_learner_that_is_all_that_is_left_gives_a_clean_cluster() {
    let mut site = Site::running(Platform::Static, 1).await;
    site.put("key", "in no snapshot").await;
    let learner = [site.add_node(None).await];
    site.start_all();
    // A pause holds the joiner at the learner stage.
    logged(&learner, &[0], "starting etcd").await;
    learner[0].signal(rustix::process::Signal::STOP);
    site.cli(&["pause"]).await.succeeded();
    learner[0].signal(rustix::process::Signal::CONT);
    until("the learner has the data", async || learner[0].status().await["revision"].as_i64() >= Some(2)).await;
    assert!(learner[0].etcd().await.status().await.unwrap().is_learner());

    site.wipe_and_restart(&site.nodes[..1]).await;
    site.cli(&["resume"]).await.succeeded();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}
