//! Certificates: reading and issuing them, serving with them, and calling etcd with them.

mod authority;
mod caller;
mod certificate;
mod jwt;
mod keeper;
mod peer_port;
mod port;
mod trust;

use anyhow::{Result, anyhow};

pub use authority::{Authority, CLOCK_SKEW, ClientFiles, Subject};
pub use caller::Caller;
pub use certificate::{Certificate, read_certificates, to_pem};
pub use keeper::{Expiry, Keeper};
pub use port::{Issued, Serving};

fn random_bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = rustls::crypto::aws_lc_rs::default_provider().secure_random.fill(&mut bytes);
    filled.map(|()| bytes).map_err(|_| anyhow!("the system gives no random numbers"))
}

/// Fit to be a password.
pub fn random_text() -> Result<String> {
    random_bytes::<32>().map(hex::encode)
}
