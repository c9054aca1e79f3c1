//! How far a learner has come that does not answer yet. Only its files tell.

use std::fs;
use std::io;
use std::path::Path;

use warden_core::model::Intake;

/// etcd receives a leader's database as `tmp*`, names it `*.snap.db`, writes a `*.snap`, and then renames it to `db`.
pub fn read_intake(data_dir: &Path) -> io::Result<Intake> {
    let (mut bytes, mut names) = (0, Vec::new());
    for entry in fs::read_dir(data_dir.join("member/snap"))? {
        let entry = entry?;
        bytes += entry.metadata()?.len();
        names.push(entry.file_name().display().to_string());
    }
    let has = |ending| names.iter().any(|name| name.ends_with(ending));
    Ok(Intake { bytes, has_snapshot: has(".snap") && !has(".snap.db") })
}
