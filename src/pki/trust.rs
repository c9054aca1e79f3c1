//! Whom a set of certificates vouches for.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::{Certificate, Identity, read_certificates};
use crate::config::Transport;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

#[derive(Clone, Debug)]
pub struct Trust {
    roots: RootCertStore,
    /// As in etcd, a certificate that is itself listed needs no chain.
    listed: Vec<Certificate>,
}

fn intermediates(identity: &Identity) -> Vec<CertificateDer<'static>> {
    identity.intermediates.iter().map(|certificate| certificate.der.clone()).collect()
}

pub fn server_name(host: &str) -> Option<ServerName<'static>> {
    ServerName::try_from(host.trim_end_matches('.').to_owned()).ok()
}

pub fn is_named_in(certificate: &Certificate, host: &str) -> bool {
    let parsed = ParsedCertificate::try_from(&certificate.der).ok();
    parsed.zip(server_name(host)).is_some_and(|(parsed, name)| verify_server_name(&parsed, &name).is_ok())
}

impl Trust {
    pub fn new(listed: &[Certificate]) -> Trust {
        let mut roots = RootCertStore::empty();
        let authorities = listed.iter().filter(|it| it.is_ca || it.is_self_signed());
        roots.add_parsable_certificates(authorities.map(|it| it.der.clone()));
        Trust { roots, listed: listed.to_vec() }
    }

    /// Whom a caller with the user's files trusts. `own` is what the server's `cert-file` holds.
    pub fn for_servers(transport: &Transport, own: &[Certificate]) -> anyhow::Result<Trust> {
        Ok(match &transport.trusted_ca_file {
            Some(file) => Trust::new(&[&read_certificates(file)?, own].concat()),
            None => Trust::new(own).with_system_roots(),
        })
    }

    pub fn with_system_roots(mut self) -> Trust {
        self.roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        self
    }

    fn lists(&self, leaf: &CertificateDer) -> bool {
        let now = jiff::Timestamp::now();
        self.listed.iter().any(|it| it.der == *leaf && (it.not_before..=it.not_after).contains(&now))
    }

    fn verify_chain(&self, leaf: &CertificateDer, intermediates: &[CertificateDer]) -> Result<(), Error> {
        if self.lists(leaf) {
            return Ok(());
        }
        let (parsed, algorithms) = (ParsedCertificate::try_from(leaf)?, provider().signature_verification_algorithms);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, UnixTime::now(), algorithms.all)
    }

    pub fn verify_server(&self, identity: &Identity) -> Result<(), Error> {
        self.verify_chain(&identity.leaf.der, &intermediates(identity))
    }

    pub fn verify_client(&self, identity: &Identity) -> Result<(), Error> {
        if self.lists(&identity.leaf.der) {
            return Ok(());
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(self.roots.clone()), provider()).build();
        let verifier = verifier.map_err(|_| CertificateError::UnknownIssuer)?;
        verifier.verify_client_cert(&identity.leaf.der, &intermediates(identity), UnixTime::now()).map(drop)
    }
}

/// How a member's certificate is judged.
#[derive(Debug)]
pub enum Verifier {
    /// Under `auto-tls` there is nothing to verify against.
    Anyone,
    /// The certificate must be vouched for, and have the member's own name or one of these, which all members share.
    Trusted(Trust, Vec<ServerName<'static>>),
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Verifier::Trusted(trust, shared_names) = self {
            trust.verify_chain(leaf, intermediates)?;
            let parsed = ParsedCertificate::try_from(leaf)?;
            if shared_names.iter().all(|shared| verify_server_name(&parsed, shared).is_err()) {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &provider().signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &provider().signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
