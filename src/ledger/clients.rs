//! The notes of clients' certificates: one document, changed by compare-and-swap.

use anyhow::{Context, Result, bail};
use warden_core::model::{CLIENT_CERTIFICATES_KEY, ClientCertificates, format};

use super::Ledger;
use crate::store::{Precondition, Written};

const ATTEMPTS: usize = 20;

impl Ledger {
    async fn tagged_client_certificates(&self) -> Result<(ClientCertificates, Precondition)> {
        let Some(document) = self.store.get(CLIENT_CERTIFICATES_KEY).await? else {
            return Ok((ClientCertificates::default(), Precondition::Absent));
        };
        let noted = format::decode(&document.bytes).map_err(|error| match error {
            format::DecodeError::Garbled(_) => {
                anyhow::anyhow!("{error}; delete it, and run `etcd-warden cert note` for each certificate in use")
            }
            newer => newer.into(),
        });
        let noted = noted.with_context(|| format!("cannot read {CLIENT_CERTIFICATES_KEY} in {}", self.store))?;
        Ok((noted, Precondition::Tag(document.tag)))
    }

    pub async fn client_certificates(&self) -> Result<ClientCertificates> {
        Ok(self.tagged_client_certificates().await?.0)
    }

    /// `change` returns whether it has changed anything, and so does this.
    pub async fn change_client_certificates(&self, change: impl Fn(&mut ClientCertificates) -> bool) -> Result<bool> {
        for attempt in 0..ATTEMPTS {
            let (mut noted, precondition) = self.tagged_client_certificates().await?;
            if !change(&mut noted) {
                // After a conflict, it may be our own write whose answer was lost.
                return Ok(attempt > 0);
            }
            if self.store.put(CLIENT_CERTIFICATES_KEY, format::encode(&noted)?, precondition).await? == Written::Yes {
                return Ok(true);
            }
        }
        bail!("{CLIENT_CERTIFICATES_KEY} keeps changing under this command; run it again")
    }
}
