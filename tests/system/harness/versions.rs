//! The version of etcd that the tests run on.

use std::path::{Path, PathBuf};

use super::site::Run;
use super::tools::{command, etcd_tool, folder};

pub async fn etcd_minor() -> u32 {
    let printed = Run::of(etcd_tool("etcd").arg("--version")).await.succeeded();
    printed.split('.').nth(1).unwrap().parse().unwrap()
}

/// A folder whose etcd is the real one, but tells the supervisor that it is this patch of 3.6.
pub async fn etcd_claiming(parent: &Path, patch: u32) -> PathBuf {
    let (bin, real) = (parent.join("claiming"), folder("WARDEN_TEST_ETCD_6"));
    let etcd = format!(
        "#!/bin/sh\n[ \"$*\" = --version ] && exec echo etcd Version: 3.6.{patch}\nexec '{}/etcd' \"$@\"",
        real.display()
    );
    // Through a shell, since a file that this process has written may still be open in another test's fork.
    let script = r#"mkdir "$1" && cd "$1" && printf '%s\n' "$2" >etcd && chmod +x etcd && ln -s "$3/etcdutl" ."#;
    Run::of(command("/bin/sh").env("PATH", "/usr/bin:/bin").args(["-c", script, "-"]).arg(&bin).arg(etcd).arg(real))
        .await
        .succeeded();
    bin
}
