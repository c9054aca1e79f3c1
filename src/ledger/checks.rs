//! Trials of what the store can do, on objects that are deleted at once.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use super::Ledger;
use crate::store::{PART_SIZE, Precondition, Written, scratch_key};

/// Where this process tries what the store can do.
static CHECK_KEY: LazyLock<String> = LazyLock::new(scratch_key);

impl Ledger {
    /// Writes an empty object, which `delete_probe` takes away again.
    pub async fn write_probe(&self) -> Result<()> {
        self.store.put(&CHECK_KEY, Vec::new(), Precondition::None).await.map(drop)
    }

    pub async fn delete_probe(&self) -> Result<()> {
        self.store.delete(&CHECK_KEY).await
    }

    /// Some S3-compatible servers accept a precondition and ignore it, which would let two clusters form.
    pub async fn check_conditional_writes(&self) -> Result<()> {
        let check = || async {
            let key = &*CHECK_KEY;
            let put = async |body: &str, precondition| self.store.put(key, body.into(), precondition).await;
            let tag = async || {
                anyhow::Ok(self.store.get(key).await?.context("an object that was just written is missing")?.tag)
            };
            let probe = async {
                let _ = put("first", Precondition::None).await?;
                let first = Precondition::Tag(tag().await?);
                let written = put("second", first.clone()).await?;
                let second = Precondition::Tag(tag().await?);
                ensure!(
                    first != second || written == Written::Yes,
                    "{} refuses a conditional write (If-Match) whose condition holds; upgrade it, or use another",
                    self.store
                );
                anyhow::Ok(
                    first != second
                        && put("third", first).await? == Written::Conflict
                        && put("fourth", Precondition::Absent).await? == Written::Conflict,
                )
            };
            let honoured = probe.await;
            // A store that refuses deletes is usable all the same.
            let _ = self.store.delete(key).await;
            ensure!(
                honoured?,
                "{} ignores conditional writes (If-Match, If-None-Match), so it cannot keep two clusters from forming; upgrade it, or use another",
                self.store
            );
            Ok(())
        };
        self.checked.get_or_try_init(check).await.copied()
    }

    /// Writes and reads back an object as a large snapshot is: three parts are the fewest that show a rule for their
    /// sizes.
    pub async fn check_large_objects(&self) -> Result<()> {
        let mut bytes = vec![0; 2 * PART_SIZE + 1000];
        fastrand::fill(&mut bytes);
        let probe = async {
            let chunks = stream::iter(Vec::from_iter(bytes.chunks(1 << 20).map(|chunk| Ok(chunk.to_vec()))));
            self.store.upload(&CHECK_KEY, chunks.boxed()).await.context("a multipart upload fails")?;
            let read = async { self.store.download(&CHECK_KEY).await?.context("it is missing")?.try_concat().await };
            let read = read.await.context("an object cannot be read in ranges")?;
            ensure!(read == bytes, "an object that was written in parts and read in ranges has other bytes");
            Ok(())
        };
        let result = probe.await;
        if self.store.delete(&CHECK_KEY).await.is_err() {
            // What cannot be deleted shall at least take no room.
            let _ = self.write_probe().await;
        }
        result
    }
}
