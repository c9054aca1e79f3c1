//! A voter's private trial of a restore. The cluster is stopped only once enough of them have passed.

use anyhow::{Context, Result};
use warden_core::model::users::Access;
use warden_core::model::{Backup, Generation, Node, RestoreRequest};

use super::Shared;
use crate::backup::{Builder, Edits};
use crate::durable::require_room;
use crate::etcd::database_in;

pub(super) const WITHOUT_TODAYS_USERS: &str = "cannot read today's users, which `restore --with-users` does without";

pub(super) async fn rehearse(shared: &Shared, me: &Node, request: &RestoreRequest, access: &Access) -> Result<()> {
    let Shared { ledger, programs, data_dir, config, .. } = shared;
    let scratch = data_dir.scratch()?;
    if request.keeps_users {
        require_room_for_users(shared, me, &request.backup).await.context(WITHOUT_TODAYS_USERS)?;
    }
    let builder = Builder {
        programs,
        scratch: scratch.path(),
        founder: me,
        generation: Generation::NONE,
        first_revision: request.backup.revision().saturating_add(1),
        acl: config.etcd.init_acl.as_ref(),
        access,
        quota: config.etcd.backend_quota,
    };
    let edits = Edits { ends_leases: request.ends_leases, users: None };
    builder.build(Some((ledger, &request.backup)), edits).await.map(drop)
}

/// Today's users come out of a whole snapshot, which may be far larger than the backup. It does not exist yet.
async fn require_room_for_users(shared: &Shared, me: &Node, backup: &Backup) -> Result<()> {
    let data = shared.data_dir.state()?.and_then(|state| state.data);
    let position = async { shared.dialer.client(&me.endpoint).await?.position().await }.await;
    let has_the_same = data.is_some_and(|data| data.generation == backup.snapshot.generation)
        && position.is_ok_and(|position| position.users == backup.snapshot.position.users);
    let size = database_in(shared.data_dir.root()).metadata().map_or(0, |file| file.len());
    if has_the_same { Ok(()) } else { Ok(require_room(shared.data_dir.root(), size)?) }
}
