//! Which etcd this is, and what is known to be wrong with it.

use anyhow::{Context, Result};
use warden_core::model::EtcdVersion;

/// The first that can raise the revision in a restore.
const OLDEST: EtcdVersion = EtcdVersion { minor: 5, patch: 10 };
const NEWEST_MINOR: u32 = 7;

/// What goes wrong, and the patch that fixed it in 3.5 and in 3.6.
type Hazard = (&'static str, u32, u32);

const DEFRAG_HAZARD: Hazard = ("defragmenting during a raft snapshot can corrupt data", 23, 5);
const HAZARDS: [Hazard; 5] = [
    ("a watch can lose or misorder events around a compaction", 22, 2),
    DEFRAG_HAZARD,
    ("--force-new-cluster, which recovery uses on private copies, can leave members behind", 25, 6),
    ("removed members can come back on an upgrade to 3.6", 26, 0),
    ("`member update` promotes a learner", 31, 12),
];

/// Reads the output of `etcd --version` or `etcdutl version`, and refuses a version that we cannot run.
pub fn supported(output: &str) -> Result<EtcdVersion> {
    let text = output.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
    let version = text.parse().ok().filter(|version: &EtcdVersion| *version >= OLDEST && version.minor <= NEWEST_MINOR);
    version.with_context(|| {
        format!("it is version {}; install one from {OLDEST} to 3.{NEWEST_MINOR}", text.escape_debug())
    })
}

/// The later patch that fixes the hazard, if this version has it.
fn fix_for(version: EtcdVersion, (_, in_3_5, in_3_6): Hazard) -> Option<EtcdVersion> {
    let patch = [(5, in_3_5), (6, in_3_6)].into_iter().find(|(minor, _)| *minor == version.minor)?.1;
    Some(EtcdVersion { patch, ..version }).filter(|fixed| version < *fixed)
}

pub fn may_defragment(version: EtcdVersion) -> bool {
    fix_for(version, DEFRAG_HAZARD).is_none()
}

/// A warning for each hazard that this version has.
pub fn hazards(version: EtcdVersion) -> impl Iterator<Item = String> {
    HAZARDS.into_iter().filter_map(move |hazard| {
        let fixed = fix_for(version, hazard)?;
        Some(format!("etcd {version} has a known hazard: {}; upgrade to {fixed} or later", hazard.0))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Result<EtcdVersion> {
        supported(&format!("etcd Version: {text}\nGit SHA: 1234"))
    }

    #[test]
    fn only_3_5_10_to_3_7_is_supported() {
        for supported in ["3.5.10", "3.6.0", "3.7.0-rc.1"] {
            assert!(version(supported).is_ok(), "{supported}");
        }
        for refused in ["3.4.37", "3.5.9", "3.8.0", "2.6.0", "3.6", "", "unknown"] {
            assert!(version(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn no_patch_is_defragmented_that_it_could_corrupt() {
        let may = |text| may_defragment(version(text).unwrap());
        assert_eq!(["3.5.22", "3.5.23", "3.6.4", "3.6.5", "3.7.0"].map(may), [false, true, false, true, true]);
    }

    #[test]
    fn a_hazard_is_named_until_the_patch_that_fixed_it() {
        let count = |text| hazards(version(text).unwrap()).count();
        assert_eq!(
            ["3.5.21", "3.5.22", "3.5.30", "3.5.31", "3.6.1", "3.6.11", "3.6.12", "3.7.0"].map(count),
            [5, 4, 1, 0, 4, 1, 0, 0]
        );
    }
}
