//! What the supervisors and the journal cost a cluster that is written to as fast as it goes.

use std::time::{Duration, Instant};

use futures::future::join_all;
use serde_json::json;

use crate::faults::first_write;
use crate::harness::Platform;
use crate::harness::node::{etcd_at, kill};
use crate::harness::plain::PlainCluster;
use crate::{Samples, load, report, running, runs};

const WRITERS: usize = 48;
const SPAN: Duration = Duration::from_secs(6);

async fn writes_a_second(addresses: &[String]) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let documents: Vec<String> = (0..2000).map(|_| load::document(&mut random)).collect();
    let connections = join_all(addresses.iter().map(|address| etcd_at(address, None))).await;
    let started = Instant::now();
    let writer = async |index: usize| {
        let (mut etcd, mut count) = (connections[index % connections.len()].kv_client(), 0);
        while started.elapsed() < SPAN {
            let value = documents[fastrand::usize(..documents.len())].as_str();
            count += usize::from(etcd.put(format!("/{index}/{count}"), value, None).await.is_ok());
        }
        count
    };
    join_all((0..WRITERS).map(writer)).await.into_iter().sum::<usize>() as f64 / started.elapsed().as_secs_f64()
}

pub async fn with_and_without_a_supervisor() {
    let [mut supervised, mut plain] = [(); 2].map(|()| Samples::default());
    for _ in 0..runs(7) {
        let mut site = running(Platform::Static, 3, json!({})).await;
        let addresses = site.addresses.lock().unwrap().clone();
        supervised.0.push(writes_a_second(&addresses).await);
        site.backup_reaches(site.nodes[0].revision().await).await;
        kill(&site.nodes).await;
        let cluster = PlainCluster::start(&mut site.network, 3).await;
        first_write(&cluster.addresses, Instant::now()).await;
        plain.0.push(writes_a_second(&cluster.addresses).await);
    }
    let ratio = supervised.median() / plain.median();
    report("writes a second, with the journal on", format!("{supervised}; plain etcd {plain}; {ratio:.2} ×"), "0.9 ×");
}
