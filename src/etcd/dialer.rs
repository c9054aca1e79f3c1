//! Keeps one connection to each member.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use tokio::net::TcpStream;
use warden_core::model::{Endpoint, Id, Probe};

use super::Client;
use crate::pki::Caller;

#[derive(Clone)]
pub struct Dialer {
    /// How to call over TLS. Without it, clients use plain HTTP.
    caller: Option<Caller>,
    clients: Arc<Mutex<HashMap<Endpoint, Client>>>,
}

impl Dialer {
    pub fn new(caller: Option<Caller>) -> Dialer {
        Dialer { caller, clients: Arc::default() }
    }

    pub async fn client(&self, endpoint: &Endpoint) -> Result<Client> {
        let clients = || self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients().get(endpoint) {
            return Ok(client.clone());
        }
        let client = self.connect(endpoint).await?;
        clients().insert(endpoint.clone(), client.clone());
        Ok(client)
    }

    /// A connection that is not shared.
    pub async fn connect(&self, endpoint: &Endpoint) -> Result<Client> {
        let (host, port) = (endpoint.address.clone(), endpoint.ports.client);
        match &self.caller {
            None => Client::plain(&endpoint.authority(port)).await,
            Some(caller) => {
                let connect = move || connect(host.clone(), port);
                Client::secure(&endpoint.authority(port), endpoint.address.clone(), caller.clone(), connect).await
            }
        }
    }

    /// The member, if it answers at this endpoint under these ids. Otherwise the connection is dropped, since one
    /// that a partition has cut would take minutes to notice.
    pub async fn probe(&self, endpoint: &Endpoint, cluster: Id, member: Id) -> Result<(Client, Probe)> {
        let probe = async {
            let client = self.client(endpoint).await?;
            let status = client.status().await?;
            ensure!((status.cluster, status.member) == (cluster, member), "another member answers");
            Ok((client, status.probe))
        };
        probe.await.inspect_err(|_| self.retain(|known| known != endpoint))
    }

    pub fn retain(&self, keep: impl Fn(&Endpoint) -> bool) {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner).retain(|endpoint, _| keep(endpoint));
    }
}

async fn connect(host: String, port: u16) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true).map(|()| stream)
}
