//! The `static` provider: the list in the configuration file.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use warden_core::model::{Fact, Fleet, Instance, Lifecycle, Listing, Node, Scope};

use super::Discovery;
use crate::config::{Config, Provider, StaticMember};

pub struct FixedList {
    me: Node,
    scope: Scope,
    members: Mutex<Vec<StaticMember>>,
}

impl FixedList {
    pub fn new(config: &Config, name: &str, members: &[StaticMember]) -> Result<FixedList> {
        let me = members.iter().find(|member| member.name == name).with_context(|| {
            let names: Vec<&str> = members.iter().map(|member| member.name.as_str()).collect();
            format!(
                "this node is {name:?}, which asg.members does not list; set asg.name to one of {}",
                names.join(", ")
            )
        })?;
        let me = Node { auxiliary: me.auxiliary, ..Node::new(me.name.clone(), me.endpoint.clone()) };
        Ok(FixedList { me, scope: super::static_scope(config), members: Mutex::new(members.to_vec()) })
    }
}

#[async_trait]
impl Discovery for FixedList {
    fn me(&self) -> &Node {
        &self.me
    }

    fn scope(&self) -> Fact<Scope> {
        Ok(self.scope.clone())
    }

    async fn survey(&self, _members: &[Node]) -> Result<Fleet> {
        let members = self.members.lock().unwrap_or_else(PoisonError::into_inner);
        let listed = |member: &StaticMember| Instance {
            name: member.name.clone(),
            endpoint: Some(member.endpoint.clone()),
            listing: Listing::Wanted,
            lifecycle: Lifecycle::Settled,
            auxiliary: member.auxiliary,
        };
        let mut fleet =
            Fleet { desired: members.len(), instances: members.iter().map(listed).collect(), ..Fleet::default() };
        if fleet.instance(&self.me.name).is_none() {
            fleet.instances.push(Instance {
                name: self.me.name.clone(),
                endpoint: Some(self.me.endpoint.clone()),
                listing: Listing::Excluded,
                lifecycle: Lifecycle::Settled,
                auxiliary: false,
            });
        }
        Ok(fleet)
    }

    fn reload(&self, config: &Config) -> Result<()> {
        let Provider::Static { name, members, .. } = &config.asg else {
            bail!("asg.provider has changed, which needs a restart")
        };
        let own = members.iter().find(|member| member.name == self.me.name);
        let changed = own.is_some_and(|own| own.endpoint != self.me.endpoint || own.auxiliary != self.me.auxiliary);
        ensure!(*name == self.me.name && !changed, "this node's own entry has changed, which needs a restart");
        members.clone_into(&mut self.members.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(())
    }
}
