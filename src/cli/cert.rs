//! `etcd-warden cert`

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rcgen::KeyPair;

use super::operator::parse_duration;
use super::output::{note, show, time};
use super::{ConfigFile, wrong_call};
use crate::durable;
use crate::pki::{Authority, Subject, to_pem};
use crate::plan::access::{Entry, ROOT};

/// X.509's limit for a CN.
const LONGEST_NAME: usize = 64;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a client certificate from tls.client-ca: ca.crt, client.crt and client.key
    Issue {
        #[command(flatten)]
        file: ConfigFile,
        /// The etcd user that the certificate logs in as
        #[arg(long, value_name = "NAME", value_parser = parse_user)]
        user: String,
        /// The folder for the three files
        #[arg(long, value_name = "DIR")]
        output: PathBuf,
        /// How long the certificate is valid
        #[arg(long, default_value = "720h", value_parser = parse_duration, value_name = "DURATION")]
        ttl: Duration,
        /// Replace files that exist
        #[arg(long)]
        force: bool,
    },
}

fn parse_user(name: &str) -> Result<String, String> {
    let is_fit = (1..=LONGEST_NAME).contains(&name.chars().count()) && !name.contains(char::is_control);
    is_fit.then(|| name.to_owned()).ok_or_else(|| format!("a user's name has 1 to {LONGEST_NAME} printable characters"))
}

pub fn run(Command::Issue { file, user, output, ttl, force }: Command) -> Result<()> {
    let config = file.load()?;
    ensure!(!ttl.is_zero(), wrong_call(anyhow!("--ttl: the certificate would never be valid; give one such as 720h")));
    let files =
        config.tls.client_ca.as_ref().context("there is no CA to issue from; set tls.client-ca in the configuration");
    let also_trusted = config.etcd.client_transport_security.trusted_ca_file.as_deref();
    let authority = files.and_then(|files| Authority::load(files, also_trusted)).map_err(wrong_call)?;
    let key = KeyPair::generate()?;
    let identity = authority.issue(&Subject::User(&user), &key, ttl)?;
    let contents = [
        (output.join("ca.crt"), to_pem(&authority.trusted)),
        (output.join("client.key"), key.serialize_pem()),
        (output.join("client.crt"), to_pem(identity.chain())),
    ];
    let own_files = config.tls.client_ca.iter().chain(&config.tls.peer_ca).flat_map(|it| [&it.cert_file, &it.key_file]);
    let own_files: Vec<PathBuf> = own_files.filter_map(|path| path.canonicalize().ok()).collect();
    for (path, _) in &contents {
        let name = path.display();
        let is_own = path.canonicalize().is_ok_and(|path| own_files.contains(&path));
        ensure!(!is_own, wrong_call(anyhow!("{name} belongs to a CA; choose another --output")));
        ensure!(
            force || !path.exists(),
            wrong_call(anyhow!("{name} exists; choose another --output, or pass --force"))
        );
    }
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&output);
    created.with_context(|| format!("cannot create {}", output.display()))?;
    for (path, text) in &contents {
        durable::write(path, text.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
    }

    if user != ROOT && config.etcd.init_acl.is_some_and(|acl| !acl.entries().contains(&Entry::User(user.clone()))) {
        note(format_args!("warning: etcd.init-acl has no user {user:?}, so this certificate may open nothing"));
    }
    let until = authority.ends.min(identity.leaf.not_after);
    show(format_args!(
        "{} holds ca.crt, client.crt and client.key for {user}, valid until {}",
        output.display(),
        time(until)
    ))
}
