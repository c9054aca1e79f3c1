//! `join`: the client URLs of a cluster to adopt.

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use serde::Serialize;
use warden_core::model::{Endpoint, Ports};

use super::CLIENT_SECTION;
use super::scalar::Value;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Join {
    urls: Vec<String>,
    #[serde(skip)]
    pub endpoints: Vec<Endpoint>,
}

pub(super) fn validate(given: Vec<Value<String>>, clients_use_tls: bool) -> Result<Join> {
    let urls: Vec<String> = given.into_iter().filter_map(|url| url.0).collect();
    let endpoint = |(index, text): (usize, &String)| {
        let is_bare = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && (url.username(), url.password(), url.path(), url.query()) == ("", None, "/", None)
        };
        // Not quoted, since it may hold a password.
        let url = Url::parse(text).ok().filter(is_bare);
        let url = url.with_context(|| format!("join[{index}] must be one client URL, like https://10.0.0.1:2379"))?;
        ensure!(
            (url.scheme() == "https") == clients_use_tls,
            "join: old and new members must both use TLS for clients, or neither; correct {text}, or {CLIENT_SECTION}"
        );
        let address = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        // The parser hides a port that is the scheme's own.
        let written =
            url.port_or_known_default().filter(|port| text.trim_end_matches('/').ends_with(&format!(":{port}")));
        let usual = Ports::default();
        Ok(Endpoint { address, ports: Ports { client: written.unwrap_or(usual.client), ..usual } })
    };
    Ok(Join { endpoints: urls.iter().enumerate().map(endpoint).collect::<Result<_>>()?, urls })
}
