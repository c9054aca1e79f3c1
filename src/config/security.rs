//! The keys for TLS and tokens. Only their shape is checked here; `pki` opens the files.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::file;
use super::scalar::{Value, write_duration};

pub const CLIENT_SECTION: &str = "etcd.client-transport-security";
pub const PEER_SECTION: &str = "etcd.peer-transport-security";
const SIGN_METHODS: [&str; 13] = [
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "HS256", "HS384", "HS512",
];

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct KeyFiles {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TlsConfig {
    pub client_ca: Option<KeyFiles>,
    pub peer_ca: Option<KeyFiles>,
    #[serde(serialize_with = "write_duration")]
    pub cert_ttl: Duration,
    pub extra_names: Vec<String>,
}

/// One port's settings. At most one of `auto_tls`, `certificate` and the port's CA under `tls` is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Transport {
    pub auto_tls: bool,
    /// For peers on their way from `auto-tls` to a CA: the port shows the CA's certificate, and verifies nobody yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub accept_auto_tls: bool,
    #[serde(flatten)]
    pub certificate: Option<KeyFiles>,
    pub trusted_ca_file: Option<PathBuf>,
    pub client_cert_auth: bool,
    client_cert_file: Option<PathBuf>,
    client_key_file: Option<PathBuf>,
}

impl Transport {
    /// The certificate for calling out, where that is not the port's own.
    pub fn client_certificate(&self) -> Option<KeyFiles> {
        Some(KeyFiles { cert_file: self.client_cert_file.clone()?, key_file: self.client_key_file.clone()? })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Jwt {
    pub private_key_file: PathBuf,
    pub public_key_file: Option<PathBuf>,
    pub sign_method: String,
    #[serde(serialize_with = "write_duration")]
    pub ttl: Duration,
}

fn pair(section: &str, prefix: &str, cert: Value<PathBuf>, key: Value<PathBuf>) -> Result<Option<KeyFiles>> {
    match (cert.0, key.0) {
        (Some(cert_file), Some(key_file)) => Ok(Some(KeyFiles { cert_file, key_file })),
        (None, None) => Ok(None),
        _ => bail!("{section}: {prefix}cert-file and {prefix}key-file go together; give both, or neither"),
    }
}

pub(super) fn tls(tls: file::Tls) -> Result<TlsConfig> {
    let authority = |section, files: Option<file::KeyFiles>| {
        files.map_or(Ok(None), |files| pair(section, "", files.cert_file, files.key_file))
    };
    let cert_ttl = tls.cert_ttl.0.unwrap_or(Duration::from_secs(72 * 3600));
    ensure!(cert_ttl >= Duration::from_secs(60), "tls.cert-ttl: {cert_ttl:?} is too short; use at least 1m");
    let config = TlsConfig {
        client_ca: authority("tls.client-ca", tls.client_ca)?,
        peer_ca: authority("tls.peer-ca", tls.peer_ca)?,
        cert_ttl,
        extra_names: tls.extra_names.into_iter().flatten().filter_map(|name| Some(name.0?.0)).collect(),
    };
    ensure!(
        config.extra_names.is_empty() || config.client_ca.is_some(),
        "tls.extra-names go into issued certificates; set tls.client-ca, or remove them"
    );
    Ok(config)
}

fn transport(section: &str, given: file::Transport, is_issued: bool, auto_by_default: bool) -> Result<Transport> {
    let certificate = pair(section, "", given.cert_file, given.key_file)?;
    let calling = pair(section, "client-", given.client_cert_file, given.client_key_file)?;
    ensure!(
        !is_issued || certificate.is_none() && calling.is_none(),
        "{section}: this port's certificates are issued from its CA under `tls`; remove that CA, or these certificate files"
    );
    let transport = Transport {
        // As in etcd, real certificates take the place of `auto-tls`.
        auto_tls: !is_issued && certificate.is_none() && given.auto_tls.0.unwrap_or(auto_by_default),
        accept_auto_tls: given.accept_auto_tls.0.unwrap_or(false),
        certificate,
        trusted_ca_file: given.trusted_ca_file.0,
        client_cert_auth: given.client_cert_auth.0.max(given.peer_client_cert_auth.0).unwrap_or(is_issued),
        client_cert_file: calling.as_ref().map(|files| files.cert_file.clone()),
        client_key_file: calling.map(|files| files.key_file),
    };
    ensure!(
        !transport.auto_tls || !transport.client_cert_auth && transport.trusted_ca_file.is_none(),
        "{section}: under auto-tls etcd verifies nobody; give cert-file and key-file, or remove client-cert-auth and trusted-ca-file"
    );
    ensure!(
        !transport.client_cert_auth || is_issued || transport.trusted_ca_file.is_some(),
        "{section}: client-cert-auth needs trusted-ca-file; name the CA that signs the callers' certificates"
    );
    Ok(transport)
}

pub(super) fn clients(given: file::Transport, tls: &TlsConfig, warnings: &mut Vec<String>) -> Result<Transport> {
    let transport = transport(CLIENT_SECTION, given, tls.client_ca.is_some(), false)?;
    ensure!(!transport.accept_auto_tls, "{CLIENT_SECTION}: accept-auto-tls is for peers; move it to {PEER_SECTION}");
    if transport.certificate.is_some() && transport.trusted_ca_file.is_some() && !transport.client_cert_auth {
        warnings.push(format!(
            "{CLIENT_SECTION}: with trusted-ca-file, etcd demands a certificate of each client even without client-cert-auth"
        ));
    }
    Ok(transport)
}

pub(super) fn peers(given: file::Transport, tls: &TlsConfig) -> Result<Transport> {
    let transport = transport(PEER_SECTION, given, tls.peer_ca.is_some(), true)?;
    ensure!(
        !transport.accept_auto_tls
            || (tls.peer_ca.is_some() || transport.certificate.is_some()) && transport.client_certificate().is_none(),
        "{PEER_SECTION}: accept-auto-tls needs tls.peer-ca, or one cert-file for both serving and calling; give that, or remove the key"
    );
    ensure!(
        transport.auto_tls
            || transport.certificate.is_some()
            || tls.peer_ca.is_some()
            || transport == Transport::default(),
        "{PEER_SECTION}: without cert-file and key-file, peers use plain HTTP; give those, or remove the other files"
    );
    ensure!(
        transport.client_cert_auth || tls.peer_ca.is_none(),
        "{PEER_SECTION}: under tls.peer-ca, peers verify each other; remove client-cert-auth, and to come from auto-tls, see accept-auto-tls"
    );
    Ok(transport)
}

pub(super) fn jwt(jwt: file::Jwt) -> Result<Option<Jwt>> {
    const SECTION: &str = "etcd.jwt-auth-token-config";
    let (private, public) = (jwt.private_key_file.0, jwt.public_key_file.0);
    if private.is_none() && public.is_none() {
        return Ok(None);
    }
    for path in private.iter().chain(&public) {
        // etcd's flag has no way to quote them.
        ensure!(
            !path.to_string_lossy().contains([',', '=']),
            "{SECTION}: etcd cannot read a key from {}; move it to a path without `,` and `=`",
            path.display()
        );
    }
    let sign_method = jwt.sign_method.0.unwrap_or_else(|| "RS512".to_owned());
    ensure!(
        SIGN_METHODS.contains(&sign_method.as_str()),
        "{SECTION}.sign-method: {sign_method:?} is not a method; use one of {}",
        SIGN_METHODS.join(", ")
    );
    let ttl = jwt.ttl.0.unwrap_or(Duration::from_secs(600));
    ensure!(ttl >= Duration::from_secs(1), "{SECTION}.ttl: {ttl:?} is too short; use at least 1s");
    Ok(Some(Jwt {
        private_key_file: private
            .with_context(|| format!("{SECTION}.private-key-file is missing; name the key that signs"))?,
        public_key_file: public,
        sign_method,
        ttl,
    }))
}
