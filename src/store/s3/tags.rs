//! The form in which a server takes an ETag in `If-Match`. HTTP wants it in quotes, as it was given. Some versions of
//! Ceph then answer 412, and take it only bare.

use bytes::Bytes;
use tokio::sync::OnceCell;

use super::object::Object;
use crate::store::failure::Failure;
use crate::store::{Precondition, Written};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    AsGiven,
    Bare,
}

impl Form {
    fn of(self, tag: &str) -> Precondition {
        Precondition::Tag(if self == Form::Bare { tag.trim_matches('"') } else { tag }.to_owned())
    }
}

#[derive(Default)]
pub struct Tags(OnceCell<Form>);

impl Tags {
    /// Replaces the object if it has this tag. `scratch` is a key that nobody else uses.
    pub async fn swap(&self, object: &Object, bytes: &Bytes, tag: &str, scratch: &Object) -> Result<Written, Failure> {
        if let Some(form) = self.0.get() {
            return object.put(bytes, &form.of(tag)).await;
        }
        if object.put(bytes, &Form::AsGiven.of(tag)).await? == Written::Yes {
            let _ = self.0.set(Form::AsGiven);
            return Ok(Written::Yes);
        }
        // A server may ignore a condition that it cannot parse, so a bare tag is tried where that does no harm.
        let find = || async {
            let found = find_form(scratch).await;
            let _ = scratch.delete().await;
            found
        };
        match self.0.get_or_try_init(find).await? {
            Form::AsGiven => Ok(Written::Conflict),
            Form::Bare => object.put(bytes, &Form::Bare.of(tag)).await,
        }
    }
}

/// Bare tags are used only if the server refuses a right one as given, takes it bare, and refuses an outdated bare one.
async fn find_form(scratch: &Object) -> Result<Form, Failure> {
    let _ = scratch.put(&"first".into(), &Precondition::None).await?;
    let Some(first) = scratch.get().await? else { return Ok(Form::AsGiven) };
    // The server's answer must agree with what it has stored.
    let write = async |content: &'static str, form: Form| {
        let written = scratch.put(&content.into(), &form.of(&first.tag)).await?;
        let is_stored = scratch.get().await?.is_some_and(|stored| stored.bytes == content.as_bytes());
        Ok::<_, Failure>((written, is_stored))
    };
    const REFUSED: (Written, bool) = (Written::Conflict, false);
    let wants_bare = write("second", Form::AsGiven).await? == REFUSED
        && write("third", Form::Bare).await? == (Written::Yes, true)
        && write("fourth", Form::Bare).await? == REFUSED;
    Ok(if wants_bare { Form::Bare } else { Form::AsGiven })
}
