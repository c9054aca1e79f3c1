//! The data that is written, and reading what a process takes.

use etcd_client::{Client, Txn, TxnOp};
use fastrand::Rng;

use crate::harness::eventually;

const WORDS: [&str; 16] = [
    "metadata",
    "labels",
    "annotations",
    "containers",
    "image",
    "resources",
    "limits",
    "status",
    "conditions",
    "Ready",
    "namespace",
    "default",
    "Running",
    "volumeMounts",
    "serviceAccount",
    "lastTransitionTime",
];

/// JSON of 1 to 4 KB. It is made of words, numbers and random ids, and compresses to about a seventh.
pub fn document(random: &mut Rng) -> String {
    let (size, mut text) = (random.usize(1000..4000), String::from("{"));
    while text.len() < size {
        let [a, b, c] = [(); 3].map(|()| WORDS[random.usize(..WORDS.len())]);
        text += &match random.u8(..6) {
            0 => format!(r#""{a}-{}":"{:016x}","#, text.len(), random.u64(..)),
            1 => format!(r#""{a}-{}":{},"#, text.len(), random.u16(..)),
            _ => format!(r#""{a}.{b}":{{"name":"{c}","enabled":true}},"#),
        };
    }
    text + r#""kind":"Pod"}"#
}

/// Until the database file has this size.
pub async fn fill(etcd: &Client, megabytes: i64) {
    let (mut random, mut next) = (Rng::with_seed(1), 0);
    while eventually("etcd answers", async || etcd.clone().status().await.ok()).await.db_size() < megabytes * 1_000_000
    {
        for _ in 0..8 {
            let puts = (next..next + 128)
                .map(|key| TxnOp::put(format!("/registry/pods/{key:09}"), document(&mut random), None));
            let batch = Txn::new().and_then(puts.collect::<Vec<_>>());
            eventually("a batch is written", async || etcd.clone().txn(batch.clone()).await.ok()).await;
            next += 128;
        }
    }
}

/// A line of `/proc/PID/status`, in MiB.
pub fn memory(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}
