//! Whether `member/` can be replaced as the data directory is laid out.
//!
//! Old data leaves, and new data arrives, by one rename between `member/` and a folder in `warden/`.

use std::path::{Path, PathBuf};

use rustix::fs::Access;
use rustix::io::Errno;

const ETCDS: [&str; 3] = ["member", "member/snap", "member/wal"];
const OURS: [&str; 4] = ["warden", "warden/scratch", "warden/aside", "warden/kept"];

/// Why `member/` cannot be set aside, deleted or replaced, with the remedy.
pub fn why_unfit(data_dir: &Path) -> Option<String> {
    // A link is moved and deleted by itself, whatever it leads to.
    let links = links_in(data_dir);
    let etcds =
        ETCDS.iter().map(|name| data_dir.join(name)).filter(|it| !links.iter().any(|link| it.starts_with(link)));
    let mut folders = etcds.chain(OURS.iter().map(|name| data_dir.join(name))).filter(|folder| folder.is_dir());
    folders.find_map(|folder| {
        let (root, path) = (data_dir.display(), folder.display());
        if is_on_another_mount(&folder, data_dir) {
            return Some(format!(
                "{path} is on another mount than {root}, so etcd's data cannot be replaced; stop this node, put member/ \
                 and warden/ on one volume, and mount the volume at {root} or above"
            ));
        }
        let refusal = rustix::fs::access(&folder, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK).err();
        refusal.filter(|error| *error != Errno::NOENT).map(|error| {
            format!(
                "cannot write to {path}, so etcd's data cannot be replaced: {error}; give all of {root} to the \
                 supervisor's user"
            )
        })
    })
}

/// The folders of etcd's that are symbolic links. New data takes the place of the link, and not of what it leads to.
pub fn links_in(data_dir: &Path) -> Vec<PathBuf> {
    ETCDS.iter().map(|name| data_dir.join(name)).filter(|folder| folder.is_symlink()).collect()
}

/// A bind mount shares its device number with its source, so the kernel is asked. It never renames `.`, but checks the
/// mounts before it refuses that.
fn is_on_another_mount(folder: &Path, than: &Path) -> bool {
    rustix::fs::rename(folder.join("."), than.join(".")) == Err(Errno::XDEV)
}
