//! A CA whose key we hold.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::certificate::{Certificate, Identity, mismatch, read_certificates, read_key, to_pem};
use super::trust::Trust;
use crate::config::KeyFiles;

/// A certificate is valid from this long before it is made, for hosts whose clocks are behind.
pub const CLOCK_SKEW: Duration = Duration::from_secs(300);

pub enum Subject<'a> {
    /// A client, whom etcd takes for this user.
    User(&'a str),
    /// A member, under these names. It gets no CN: etcd's JSON gateway would lend that to its callers.
    Host(&'a [String]),
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// The certificate that signs and those above it, short of a root.
    intermediates: Vec<Certificate>,
    /// Every certificate in the file, and those that are trusted beside it.
    pub trusted: Vec<Certificate>,
    pub file: PathBuf,
    /// When the certificate that signs ends, and all that it signed with it.
    pub ends: Timestamp,
}

/// All that a client needs to connect.
pub struct ClientFiles {
    /// Each file's name and text.
    pub files: [(&'static str, String); 3],
    pub leaf: Certificate,
}

fn parameters(valid_for: Duration) -> Result<CertificateParams> {
    let (mut parameters, now) = (CertificateParams::default(), SystemTime::now());
    parameters.not_before = (now - CLOCK_SKEW).into();
    parameters.not_after = (now + valid_for).into();
    parameters.serial_number = Some(super::random_bytes::<16>()?.to_vec().into());
    parameters.distinguished_name = DistinguishedName::new();
    Ok(parameters)
}

fn parsed(certificate: &rcgen::Certificate) -> Result<Certificate> {
    Certificate::parse(certificate.der().clone()).context("the new certificate is garbled")
}

impl Authority {
    /// The certificate that matches the key signs. During a rotation the file holds another one too.
    pub fn load(files: &KeyFiles, also_trusted: Option<&Path>) -> Result<Authority> {
        let file = files.cert_file.display();
        let (mut trusted, (_, key)) = (read_certificates(&files.cert_file)?, read_key(&files.key_file)?);
        let signer = trusted.iter().filter(|it| it.belongs_to(&key)).max_by_key(|it| it.not_after);
        let signer = signer.with_context(|| mismatch(files))?;
        signer.check_dates(&files.cert_file)?;
        ensure!(signer.is_ca, "the certificate in {file} is no CA's; give one with basicConstraints CA:TRUE");
        let ends = signer.not_after;
        let above = |below: &&Certificate| trusted.iter().find(|it| it.subject == below.issuer);
        let chain = std::iter::successors(Some(signer), above).take(trusted.len());
        let intermediates = chain.take_while(|it| !it.is_self_signed()).cloned().collect();
        let unusable = || {
            anyhow!(
                "cannot issue from the CA in {file}; give one whose subject has each attribute once, and whose constraints allow it"
            )
        };
        let issuer = Issuer::from_ca_cert_der(&signer.der, key).map_err(|_| unusable())?;
        trusted.extend(also_trusted.map(read_certificates).transpose()?.into_iter().flatten());

        let authority = Authority { issuer, intermediates, trusted, file: files.cert_file.clone(), ends };
        let trial = authority.issue(&Subject::User("trial"), &KeyPair::generate()?, CLOCK_SKEW)?;
        authority.trust().verify_client(&trial).map_err(|_| unusable())?;
        Ok(authority)
    }

    /// A new CA, and its key in PEM.
    pub fn create(name: &str, valid_for: Duration) -> Result<(Authority, String)> {
        let (mut parameters, key) = (parameters(valid_for)?, KeyPair::generate()?);
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let (own, key_text) = (parsed(&parameters.self_signed(&key)?)?, key.serialize_pem());
        let (ends, trusted, issuer) = (own.not_after, vec![own], Issuer::new(parameters, key));
        Ok((Authority { issuer, intermediates: Vec::new(), trusted, file: PathBuf::new(), ends }, key_text))
    }

    pub fn issue_to_user(&self, user: &str, valid_for: Duration) -> Result<ClientFiles> {
        let key = KeyPair::generate()?;
        let identity = self.issue(&Subject::User(user), &key, valid_for)?;
        let files = [
            ("ca.crt", to_pem(&self.trusted)),
            ("client.key", key.serialize_pem()),
            ("client.crt", to_pem(identity.chain())),
        ];
        Ok(ClientFiles { files, leaf: identity.leaf })
    }

    pub fn trust(&self) -> Trust {
        Trust::new(&self.trusted)
    }

    pub fn issue(&self, subject: &Subject, key: &KeyPair, valid_for: Duration) -> Result<Identity> {
        let mut parameters = parameters(valid_for)?;
        parameters.use_authority_key_identifier_extension = true;
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        // Members call each other, and the JSON gateway calls its own member.
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        match subject {
            Subject::User(name) => parameters.distinguished_name.push(DnType::CommonName, *name),
            Subject::Host(names) => {
                parameters.distinguished_name.push(DnType::OrganizationalUnitName, "etcd-warden member");
                parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
                let names: Vec<String> = names.iter().map(|name| name.trim_end_matches('.').to_owned()).collect();
                parameters.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
            }
        }
        Ok(Identity {
            leaf: parsed(&parameters.signed_by(key, &self.issuer)?)?,
            intermediates: self.intermediates.clone(),
            key: PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        })
    }
}
