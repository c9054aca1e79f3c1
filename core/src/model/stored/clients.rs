//! The clients' certificates that operators have issued. Nothing renews them, so their ends are watched.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::format::Versioned;

const LONGEST_NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientCertificates {
    /// The newest certificate of each user.
    pub users: BTreeMap<String, ClientCertificate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientCertificate {
    pub issued: Timestamp,
    /// The certificate's own end, or its CA's if that comes first.
    pub ends: Timestamp,
    /// The operator who noted the certificate.
    pub by: String,
}

impl Versioned for ClientCertificates {}

impl ClientCertificate {
    /// From when on the certificate's end is a problem: for the last third of its life, or its last 30 days if that is
    /// shorter.
    pub fn renew_by(&self) -> Timestamp {
        let notice = (self.ends.duration_since(self.issued) / 3).clamp(SignedDuration::ZERO, LONGEST_NOTICE);
        self.ends.checked_sub(notice).unwrap_or(self.ends)
    }
}

impl ClientCertificates {
    /// Returns false, and changes nothing, if a newer one is noted for that user.
    pub fn note(&mut self, user: &str, certificate: ClientCertificate) -> bool {
        let is_newest = self.users.get(user).is_none_or(|noted| noted.issued <= certificate.issued);
        self.users.extend(is_newest.then(|| (user.to_owned(), certificate)));
        is_newest
    }

    pub fn problems(&self, now: Timestamp) -> Vec<String> {
        let describe = |(user, ClientCertificate { ends, .. }): (&String, &ClientCertificate)| {
            let verb = if *ends < now { "ended" } else { "ends" };
            format!(
                "the client certificate of {user:?} {verb} at {ends}; renew it with `etcd-warden cert issue`, or run \
                 `etcd-warden cert dismiss` if nothing uses it"
            )
        };
        self.users.iter().filter(|(_, certificate)| certificate.renew_by() <= now).map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86_400).unwrap()
    }

    fn valid(from: i64, to: i64) -> ClientCertificate {
        ClientCertificate { issued: day(from), ends: day(to), by: "operator".to_owned() }
    }

    #[test]
    fn the_last_third_is_a_problem_until_a_newer_certificate_is_noted() {
        let mut noted = ClientCertificates::default();
        assert!(noted.note("apiserver", valid(0, 30)));
        assert!(noted.problems(day(19)).is_empty());
        assert!(noted.problems(day(20))[0].contains(r#""apiserver" ends at 1970-01-31"#));
        assert!(noted.problems(day(31))[0].contains("ended at"));
        assert!(noted.note("apiserver", valid(25, 390)) && !noted.note("apiserver", valid(0, 30)));
        assert_eq!(noted.users["apiserver"].renew_by(), day(360));
    }
}
