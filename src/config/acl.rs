//! `init-acl`: the declared users and roles.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use warden_core::model::users::{Entry, Mode, RESERVED_PREFIX, ROOT, Range};

use super::file;
use super::scalar::Secret;

const SECTION: &str = "etcd.init-acl";
/// bcrypt's limit.
const LONGEST_PASSWORD: usize = 72;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Acl {
    root_password: Option<Secret>,
    roles: Vec<Role>,
    users: Vec<User>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Role {
    name: String,
    permissions: Vec<Permission>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Permission {
    mode: Mode,
    key: String,
    prefix: bool,
    range_end: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct User {
    name: String,
    password: Option<Secret>,
    roles: Vec<String>,
}

impl Permission {
    fn range(&self) -> Range {
        match &self.range_end {
            _ if self.prefix => Range::prefix(self.key.as_bytes()),
            end => Range { key: self.key.clone().into(), end: end.clone().unwrap_or_default().into() },
        }
    }
}

impl Acl {
    pub fn passwords(&self) -> impl Iterator<Item = (&str, &Secret)> {
        let users = self.users.iter().map(|user| (user.name.as_str(), &user.password));
        users.chain([(ROOT, &self.root_password)]).filter_map(|(name, password)| Some((name, password.as_ref()?)))
    }

    pub fn entries(&self) -> BTreeSet<Entry> {
        let mut entries: BTreeSet<Entry> = self.passwords().map(|(user, _)| Entry::Password(user.to_owned())).collect();
        for Role { name, permissions } in &self.roles {
            entries.insert(Entry::Role(name.clone()));
            entries.extend(permissions.iter().map(|it| Entry::Permission(name.clone(), it.range(), it.mode)));
        }
        for User { name, roles, .. } in &self.users {
            entries.insert(Entry::User(name.clone()));
            entries.extend(roles.iter().map(|role| Entry::Grant(name.clone(), role.clone())));
        }
        entries
    }
}

/// A section whose keys are all blank is what a template leaves when there is none.
pub(super) fn validate(acl: file::Acl, warnings: &mut Vec<String>) -> Result<Option<Acl>> {
    let mut declared = Acl { root_password: acl.root_password.0, roles: Vec::new(), users: Vec::new() };
    for (index, given) in acl.roles.into_iter().flatten().enumerate() {
        let key = format!("{SECTION}.roles[{index}]");
        let name = name(&key, given.name.0, declared.roles.iter().map(|role| &role.name))?;
        ensure!(name != ROOT, "{key}: the role root is etcd's own, and may do everything; remove it");
        declared
            .roles
            .push(Role { name, permissions: permissions(&key, given.permissions.unwrap_or_default(), warnings)? });
    }
    for (index, given) in acl.users.into_iter().flatten().enumerate() {
        let key = format!("{SECTION}.users[{index}]");
        let name = name(&key, given.name.0, declared.users.iter().map(|user| &user.name))?;
        ensure!(name != ROOT, "{key}: the user root always exists; remove it, and give its password as rootPassword");
        let roles: Vec<String> = given.roles.into_iter().flatten().filter_map(|role| role.0).collect();
        for role in &roles {
            ensure!(
                role == ROOT || declared.roles.iter().any(|known| known.name == *role),
                "{key}.roles: there is no role {role:?}; declare it under {SECTION}.roles"
            );
        }
        declared.users.push(User { name, password: given.password.0, roles });
    }
    for (user, password) in declared.passwords() {
        ensure!(
            password.reveal().len() <= LONGEST_PASSWORD,
            "{SECTION}: the password of {user} is longer than etcd's {LONGEST_PASSWORD} bytes; shorten it"
        );
    }
    Ok((!declared.entries().is_empty()).then_some(declared))
}

fn name<'a>(key: &str, name: Option<String>, mut earlier: impl Iterator<Item = &'a String>) -> Result<String> {
    let name = name.with_context(|| format!("{key} needs a name"))?;
    ensure!(
        !name.starts_with(RESERVED_PREFIX),
        "{key}: names that start with {RESERVED_PREFIX} are ours; choose another"
    );
    ensure!(earlier.all(|other| *other != name), "{key}: {name:?} is declared twice; merge the two entries");
    Ok(name)
}

fn permissions(role: &str, listed: Vec<file::Permission>, warnings: &mut Vec<String>) -> Result<Vec<Permission>> {
    let mut permissions: Vec<Permission> = Vec::new();
    for (index, given) in listed.into_iter().enumerate() {
        let key = format!("{role}.permissions[{index}]");
        let mode = match given.mode.0.map(|mode| mode.to_lowercase()).as_deref() {
            Some("read") => Mode::Read,
            Some("write") => Mode::Write,
            Some("readwrite") => Mode::ReadWrite,
            _ => bail!("{key}.mode must be read, write or readwrite"),
        };
        let mut permission = Permission {
            mode,
            key: given.key.0.unwrap_or_default(),
            prefix: given.prefix.0.unwrap_or(false),
            range_end: given.range_end.0,
        };
        ensure!(
            permission.prefix || !permission.key.is_empty(),
            "{key} needs a key; for every key, leave it empty and set `prefix: true`"
        );
        if permission.prefix && permission.range_end.take().is_some() {
            warnings.push(format!("{key}: rangeEnd has no effect beside prefix, as in ECO; remove one"));
        }
        if let Some(end) = &permission.range_end {
            ensure!(*end > permission.key, "{key}: the range is empty; rangeEnd must sort after key");
        }
        ensure!(
            permissions.iter().all(|other| other.range() != permission.range()),
            "{key}: etcd keeps one mode for each range, and this one is listed twice; list it once, as readwrite"
        );
        permissions.push(permission);
    }
    Ok(permissions)
}
