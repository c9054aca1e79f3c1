//! Walks a bucket from its end, for the newest changes in etcd's history.

use anyhow::{Result, bail};

use super::{Element, Node, Tree};

impl Tree {
    /// Visits the entries whose keys sort before `limit`, last first, for as long as `visit` gives true.
    pub fn for_each_before(
        &self,
        bucket: Node,
        limit: &[u8],
        mut visit: impl FnMut(Element) -> Result<bool>,
    ) -> Result<()> {
        let (mut next, mut waiting) = (bucket, Vec::new());
        for _ in 0..self.meta.pages {
            let before = next.elements.into_iter().filter(|element| element.key < limit);
            if next.is_leaf {
                for element in before.rev() {
                    if !visit(element)? {
                        return Ok(());
                    }
                }
            } else {
                waiting.extend(before.map(|element| element.child));
            }
            match waiting.pop() {
                None => return Ok(()),
                Some(_) if waiting.len() as u64 >= self.meta.pages => break,
                Some(number) => next = self.node(number)?,
            }
        }
        bail!("its pages form a loop")
    }
}
