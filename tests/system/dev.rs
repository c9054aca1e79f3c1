//! `etcd-warden dev`, and the script that gets `make dev` its etcd.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use axum::{Router, extract::Path as UrlPath, routing::get};
use rustix::process::Signal;
use sha2::{Digest, Sha256};

use crate::harness::node::{children_of, http_get, is_alive, signal};
use crate::harness::site::{Run, WARDEN};
use crate::harness::{assert_contains, eventually, tools, until};

async fn shell(line: &str) -> Run {
    Run::of(tools::command("/bin/sh").args(["-c", line]).env("PATH", "/usr/bin:/bin")).await
}

#[tokio::test]
async fn the_lines_that_dev_prints_work_and_ctrl_c_stops_it() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("output");
    let mut dev = tools::command(WARDEN);
    dev.args(["dev", "--dir"]).arg(folder.path().join("it's here")).env("PATH", tools::folder("WARDEN_TEST_ETCD"));
    let mut dev = dev.stdout(fs::File::create(&output).unwrap()).stderr(Stdio::null()).spawn().unwrap();
    let printed =
        eventually("dev serves", async || fs::read_to_string(&output).ok().filter(|text| text.contains("Ctrl-C")))
            .await;
    let line = |with: &str| printed.lines().find(|line| line.contains(with)).unwrap();
    let member_of_c = async || {
        serde_json::from_str::<serde_json::Value>(&http_get("127.0.0.13", "/status").await?.1).ok()?["member_id"]
            .as_str()
            .map(str::to_owned)
    };

    shell(line("put hello")).await.succeeded();
    let member = member_of_c().await;
    shell(line("rm -rf")).await.succeeded();
    until("c joins anew", async || member_of_c().await.is_some_and(|now| Some(now) != member)).await;
    assert_contains(shell(&format!("{} --wait", line("status"))).await.succeeded(), "healthy");
    assert_eq!(shell(line("get hello")).await.succeeded(), "hello\nworld\n");

    let supervisors = children_of(dev.id().unwrap());
    let family: Vec<u32> =
        supervisors.iter().flat_map(|supervisor| children_of(*supervisor)).chain(supervisors.clone()).collect();
    assert_eq!(family.len(), 6);
    signal(dev.id().unwrap(), Signal::INT);
    assert!(eventually("dev stops", async || dev.try_wait().unwrap()).await.success());
    assert!(!family.into_iter().any(is_alive));
}

/// Serves any release that is asked for. Its "programs" are text files.
async fn serve_releases(folder: &Path, honest: bool) -> String {
    let folder = folder.to_owned();
    let release = async move |UrlPath((version, file)): UrlPath<(String, String)>| {
        let name = format!("etcd-{version}-linux-{}", if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" });
        let pack = format!(
            "mkdir {name} && (cd {name} && for it in etcd etcdctl etcdutl; do echo $it > $it; done) && tar czf release {name}"
        );
        shell(&format!("cd {} && (test -e release || ({pack}))", folder.display())).await.succeeded();
        let archive = fs::read(folder.join("release")).unwrap();
        let sum = hex::encode(Sha256::digest(if honest { &archive[..] } else { b"another file" }));
        if file == "SHA256SUMS" {
            format!("0000  etcd-other.zip\n{sum}  {name}.tar.gz\n").into_bytes()
        } else {
            archive
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/{version}/{file}", get(release))).into_future());
    url
}

#[tokio::test]
async fn setup_takes_etcd_from_the_path_or_downloads_it_and_checks_the_sum() {
    let folder = tempfile::tempdir().unwrap();
    // A PATH with neither Go nor etcd.
    let bin = folder.path().join("bin");
    let needed = "bash dirname basename mkdir mktemp rm mv uname curl sha256sum cut awk tar gzip";
    shell(&format!("mkdir {0} && for it in {needed}; do ln -s $(command -v $it) {0}; done", bin.display()))
        .await
        .succeeded();
    let setup = async |path: String, honest| {
        let mut setup = tools::command(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/setup"));
        setup.arg("etcd").env("PATH", path).env("WARDEN_TOOLS", folder.path().join("tools"));
        Run::of(setup.env("WARDEN_ETCD_RELEASES", serve_releases(folder.path(), honest).await)).await
    };

    let real = tools::folder("WARDEN_TEST_ETCD").display().to_string();
    assert_eq!(setup(format!("{real}:{}", bin.display()), false).await.succeeded().trim(), real);
    setup(bin.display().to_string(), false).await.failed(1, "nothing was installed");
    assert_eq!(fs::read_dir(folder.path().join("tools")).unwrap().count(), 0);
    let installed = setup(bin.display().to_string(), true).await.succeeded();
    assert_eq!(fs::read_to_string(Path::new(installed.trim()).join("etcdutl")).unwrap(), "etcdutl\n");
}
