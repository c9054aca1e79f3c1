//! A version of etcd 3.

use std::{fmt, str::FromStr};

use super::format::stored_as_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub minor: u32,
    pub patch: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}.{}", self.minor, self.patch)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Version, String> {
        let mut numbers = text.split(['.', '-', '+']).map(|number| number.parse::<u32>().ok());
        match [(); 3].map(|()| numbers.next().flatten()) {
            [Some(3), Some(minor), Some(patch)] => Ok(Version { minor, patch }),
            _ => Err(format!("{text:?} is no version of etcd 3")),
        }
    }
}

stored_as_text!(Version);
