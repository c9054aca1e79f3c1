//! A version of etcd 3.

use std::{fmt, str::FromStr};

use super::format::stored_as_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdVersion {
    pub minor: u32,
    pub patch: u32,
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}.{}", self.minor, self.patch)
    }
}

impl FromStr for EtcdVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<EtcdVersion, String> {
        let mut numbers = text.split(['.', '-', '+']).map(|number| number.parse::<u32>().ok());
        match [(); 3].map(|()| numbers.next().flatten()) {
            [Some(3), Some(minor), Some(patch)] => Ok(EtcdVersion { minor, patch }),
            _ => Err(format!("{text:?} is no version of etcd 3")),
        }
    }
}

stored_as_text!(EtcdVersion);
