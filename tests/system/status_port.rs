//! No use of the status port starves the supervisor, or reaches etcd as a flood.

use futures::future::join_all;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::node::signal;
use crate::harness::{Node, Platform, Site, until};

const READS: &str = "etcd_mvcc_range_total";

async fn send(node: &Node, bytes: &str) -> TcpStream {
    let mut connection = TcpStream::connect((node.address.as_str(), 2378)).await.unwrap();
    connection.write_all(bytes.as_bytes()).await.unwrap();
    connection
}

#[tokio::test]
async fn idle_connections_and_a_flood_of_requests_have_no_effect() {
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own.maximum, ..own }).unwrap();
    let site = Site::running(Platform::Static, 1).await;
    let (node, etcd) = (&site.nodes[0], site.nodes[0].etcd_pid().await);
    let supervisor = Pid::from_raw(node.pid().unwrap().cast_signed());
    prlimit(supervisor, Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) }).unwrap();

    let before = node.etcd_metric(READS).await;
    let flood = join_all((0..200).map(|_| send(node, "GET /readyz HTTP/1.0\r\n\r\n"))).await;
    for mut connection in flood {
        let mut answer = String::new();
        connection.read_to_string(&mut answer).await.unwrap();
        assert!(answer.ends_with("ok\n"), "{answer}");
    }
    let reads = node.etcd_metric(READS).await - before;

    // Silent, half sent, kept alive, and never read.
    let request = "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n";
    let (kinds, mut idle) = (["", &request[..25], "GET /livez HTTP/1.1\r\n\r\n", &request.repeat(3)], Vec::new());
    for kind in kinds.into_iter().cycle().take(1100) {
        idle.push(send(node, kind).await);
    }
    // More than the port keeps open, so that the next request must take the place of one.
    for _ in 0..300 {
        idle.push(send(node, "").await);
    }
    for path in ["/readyz", "/livez", "/metrics", "/status"] {
        assert_eq!(node.get(path).await.map(|(status, _)| status), Some(200), "{path}");
    }
    assert!((1.0..100.0).contains(&reads), "200 requests have made {reads} reads");
    site.put_and_journal("key", "value").await;
    signal(etcd, Signal::KILL);
    until("etcd is restarted", async || node.etcd_pid().await != etcd && node.is_ready().await).await;
    let newest = idle.pop().unwrap();
    until("a silent connection is closed", async || newest.try_read(&mut [0]).is_ok_and(|read| read == 0)).await;
}
