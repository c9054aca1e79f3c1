//! A running ECO deletes whatever is old in its bucket, and crashes on our names. So we write nothing there.

use super::{Observation, Settings, StoreView, Wait};

/// On AWS, ECO names each member after its instance.
pub fn eco_instance(member: &str) -> Option<&str> {
    Some(member).filter(|name| name.starts_with("i-"))
}

/// Why ECO may still be using a store that we have not begun to.
pub(super) fn may_still_run(seen: &Observation, store: &StoreView, settings: &Settings) -> Option<Wait> {
    let writer = store.eco_writer.as_deref()?;
    let fleet = match &seen.fleet {
        Ok(fleet) => fleet,
        Err(error) => return Some(Wait::Cloud(error.clone())),
    };
    let is_ours = |name: &str| name == seen.me.name || seen.live.contains_key(name);
    let on_aws = seen.scope.as_ref().is_ok_and(|scope| scope.location.is_some());
    let elsewhere = eco_instance(writer).filter(|name| on_aws && !fleet.fates.contains_key(*name));
    let suspect = fleet.instances.iter().map(|it| it.name.as_str()).chain(elsewhere).find(|name| !is_ours(name));
    let suspect = suspect.or(settings.joins.then_some("the cluster in `join`"))?;
    Some(Wait::StoreOfEco { on: suspect.to_owned() })
}
