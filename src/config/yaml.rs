//! What YAML's anchors allow: merge keys, and files that expand far beyond their size.
//!
//! serde_yaml merges only in its `Value`, which has no lines and turns a password 1e3 into 1000.0. Its own limit counts
//! aliases, not what they stand for.

use std::cell::Cell;
use std::{fmt, marker::PhantomData};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, VariantAccess};

pub const MERGE_KEY: &str = "<<";
/// How serde_yaml's message begins for a value that does not fit its tag, such as `!!bool yes`. It quotes the value.
pub const WRONG_TAG: &str = "invalid value: ";
/// With every alias written out. A value counts as its length, and one more.
const LARGEST_EXPANSION: usize = 2 << 20;
/// The parser's time grows with the square of the depth.
const DEEPEST: usize = 100;

/// A struct of optional keys, which takes those that it lacks from the sections under `<<`.
macro_rules! section {
    ($name:ident { $($(#[$spelling:meta])? $field:ident: $type:ty),* $(,)? }) => {
        #[derive(Default)]
        pub struct $name { $(pub $field: $type),* }

        const _: () = {
            use $crate::config::yaml::{Merged, written};

            #[derive(Default, serde::Deserialize)]
            #[serde(default, deny_unknown_fields, rename_all = "kebab-case", expecting = "keys and their values")]
            struct Written {
                $($(#[$spelling])? #[serde(deserialize_with = "written")] $field: Option<$type>,)*
                #[serde(rename = "<<")]
                merged: Merged<Written>,
            }

            impl Written {
                fn resolve(mut self) -> Written {
                    for other in std::mem::take(&mut self.merged.0).into_iter().map(Written::resolve) {
                        $(self.$field = self.$field.or(other.$field);)*
                    }
                    self
                }
            }

            impl<'de> serde::Deserialize<'de> for $name {
                fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    let keys = <Written as serde::Deserialize>::deserialize(deserializer)?.resolve();
                    Ok($name { $($field: keys.$field.unwrap_or_default()),* })
                }
            }
        };
    };
}
pub(super) use section;

/// A key that is written blank still overrides a merged one.
pub fn written<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// One section, or a list in which the earlier wins.
#[derive(Default)]
pub struct Merged<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Merged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Sections<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Sections<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("the alias of a section, or a list of them")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(|section| vec![section])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }

        deserializer.deserialize_any(Sections(PhantomData)).map(Merged)
    }
}

/// Refuses what would take long or much memory to read. Any other fault is left to the parser.
pub fn check_size(text: &str) -> Result<()> {
    let mut depths = text.bytes().scan(0_usize, |depth, byte| {
        *depth = match byte {
            b'[' | b'{' => *depth + 1,
            b']' | b'}' => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    });
    ensure!(depths.all(|depth| depth <= DEEPEST), "this opens more than {DEEPEST} brackets; is this the right file?");
    let size = Cell::new(0);
    let counted = serde_yaml::Deserializer::from_str(text).next().map(|document| Counter(&size).deserialize(document));
    let is_endless = counted.and_then(Result::err).is_some_and(|error| error.to_string().contains("limit exceeded"));
    ensure!(
        size.get() <= LARGEST_EXPANSION && !is_endless,
        "this nests or expands too far; with its aliases (*name) written out, a configuration holds at most 2 MiB"
    );
    Ok(())
}

/// Follows every alias, and keeps nothing.
#[derive(Clone, Copy)]
struct Counter<'a>(&'a Cell<usize>);

impl Counter<'_> {
    fn add<E: de::Error>(self, size: usize) -> Result<(), E> {
        self.0.set(self.0.get() + size + 1);
        if self.0.get() > LARGEST_EXPANSION { Err(E::custom("too large")) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        // A value with a wrong tag is accepted later, as text, so the count must go on after it.
        deserializer.deserialize_any(self).or_else(|error| {
            let message = error.to_string();
            if message.contains(WRONG_TAG) { self.add(message.len()) } else { Err(error) }
        })
    }
}

macro_rules! count_as_one {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E: de::Error>(self $(, _: $type)?) -> Result<(), E> { self.add(1) })*
    };
}

impl<'de> de::Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    count_as_one!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    count_as_one!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.add(text.len())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self)?.is_some() {}
        self.add(0)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while map.next_entry_seed(self, self)?.is_some() {}
        self.add(0)
    }

    /// A value with a `!tag`.
    fn visit_enum<A: de::EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}
