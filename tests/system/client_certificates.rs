//! The end of a certificate from `cert issue` is seen coming.

use serde_json::json;

use crate::harness::s3_proxy::Fault;
use crate::harness::site::Run;
use crate::harness::{Platform, Site, assert_contains, until};

const END: &str = r#"warden_certificate_expiry_timestamp_seconds{purpose="client",subject="CN=writer"}"#;
const RENEW_BY: &str = r#"warden_certificate_renew_by_timestamp_seconds{purpose="client"}"#;

async fn issue(site: &Site, folder: &str, more: &[&str]) -> Run {
    let folder = site.folder.path().join(folder);
    site.cli(&[&["cert", "issue", "--user", "writer", "--output", folder.to_str().unwrap()], more].concat()).await
}

async fn is_a_problem(site: &Site) -> bool {
    site.overview().await["problems"].to_string().contains("the client certificate of")
}

#[tokio::test]
async fn its_end_shows_until_a_newer_one_replaces_it_or_it_is_dismissed() {
    let site = Site::running(Platform::Secure, 1).await;
    let node = &site.nodes[0];
    issue(&site, "short", &["--ttl", "2s"]).await.succeeded();
    until("status tells of it", async || is_a_problem(&site).await).await;
    assert_contains(site.cli(&["doctor"]).await.stdout, r#"the client certificate of "writer" end"#);
    node.logs(r#"WARN the client certificate of "writer""#).await;
    until("the alert's metric is in the past", async || {
        (1..=jiff::Timestamp::now().as_second()).contains(&node.metric(RENEW_BY).await)
    })
    .await;

    issue(&site, "throwaway", &["--no-note"]).await.succeeded();
    assert!(is_a_problem(&site).await);
    issue(&site, "usual", &["--ttl", "600h"]).await.succeeded();
    assert!(!is_a_problem(&site).await);
    let listed = site.cli(&["cert", "list", "--json"]).await.json();
    let ends = listed[0]["ends"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    until("the metrics follow", async || node.metric(END).await == ends).await;
    until("a third of its life is left for the renewal", async || node.metric(RENEW_BY).await == ends - 200 * 3600)
        .await;
    let stored = site.store.get("client_certificates.json").await.unwrap();
    assert!(!String::from_utf8(stored).unwrap().contains("BEGIN"));

    site.cli(&["cert", "dismiss", "--user", "writer"]).await.succeeded();
    site.cli(&["cert", "dismiss", "--user", "writer"]).await.failed(1, "no certificate is noted");
    until("the metrics forget it", async || !node.get("/metrics").await.unwrap().1.contains(r#"purpose="client""#))
        .await;
}

#[tokio::test]
async fn one_that_is_issued_while_the_store_is_away_is_noted_afterwards() {
    let site = Site::new(Platform::Secure, 1, json!({})).await;
    let note = async |file: &str| site.cli(&["cert", "note", site.folder.path().join(file).to_str().unwrap()]).await;
    site.store.fail(Fault::Answer(403));
    let issued = issue(&site, "files", &[]).await;
    assert_contains(&issued.stderr, "until you run `etcd-warden cert note ");
    issued.succeeded();
    site.store.mend();
    note("files/ca.crt").await.failed(2, "does not begin with a client's certificate");
    note("files/client.key").await.failed(2, "holds no certificate");
    note("files/client.crt").await.succeeded();
    assert_contains(site.cli(&["cert", "list"]).await.succeeded(), "writer");

    for (document, message) in [(r#"{"format": 2}"#, "upgrade etcd-warden"), ("{", "delete it")] {
        site.store.put("client_certificates.json", document.as_bytes()).await;
        note("files/client.crt").await.failed(1, message);
        assert_eq!(site.store.get("client_certificates.json").await.unwrap(), document.as_bytes());
    }
}
