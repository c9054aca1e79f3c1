//! A running etcd-cloud-operator (ECO) deletes whatever is old in its bucket, and crashes on our names. So we write
//! nothing there.

use crate::model::{Observation, Settings, StoreView, Wait, eco_instance};

/// Why ECO may still be using a store that we have not begun to.
pub fn may_still_run(seen: &Observation, store: &StoreView, settings: &Settings) -> Option<Wait> {
    let writer = store.eco_writer.as_deref()?;
    let fleet = match &seen.fleet {
        Ok(fleet) => fleet,
        Err(error) => return Some(Wait::Cloud(error.clone())),
    };
    let is_ours = |name: &str| name == seen.me.name || seen.live_reports.contains_key(name);
    // The writer may be in another group. Only a provider of groups can tell us when such an instance is gone.
    let is_in_a_group = seen.scope.as_ref().is_ok_and(|scope| !scope.is_fixed_list());
    let elsewhere = eco_instance(writer).filter(|name| is_in_a_group && !fleet.fates.contains_key(*name));
    let suspect = fleet.instances.iter().map(|it| it.name.as_str()).chain(elsewhere).find(|name| !is_ours(name));
    let suspect = suspect.or(settings.joins.then_some("the cluster in `join`"))?;
    Some(Wait::StoreOfEco { on: suspect.to_owned() })
}
