//! The partitions, children or branches that a relation's rows come from.

use std::ptr;

use pgrx::pg_sys;

use super::path::Path;
use super::rel::Rel;
use crate::pg::compat;
use crate::pg::nodes::list::{items, list_of};
use crate::pg::nodes::node::Node;

impl Rel {
    /// Returns the leaf relations that the rows come from, each with `expressions` translated to its columns.
    /// A relation without members is its own leaf.
    pub fn leaves(self, expressions: &[Node]) -> Vec<(Self, Vec<Node>)> {
        if self.is_empty() {
            return Vec::new();
        }
        if !self.entry().inh {
            return vec![(self, expressions.to_vec())];
        }
        self.members(expressions)
            .into_iter()
            .flat_map(|(member, expressions)| member.leaves(&expressions))
            .collect()
    }

    /// Like [`Self::leaves`], but returns only the members directly below the relation.
    pub fn members(self, expressions: &[Node]) -> Vec<(Self, Vec<Node>)> {
        // SAFETY: the list is of `AppendRelInfo`, and a pruned member has no relation.
        let members = unsafe { items::<pg_sys::AppendRelInfo>((*self.root).append_rel_list) }.filter_map(
            |mut info| unsafe {
                let raw = *(*self.root).simple_rel_array.add((*info).child_relid as usize);
                ((*info).parent_relid == self.number() && !raw.is_null()).then(|| {
                    let translated = pg_sys::adjust_appendrel_attrs(
                        self.root,
                        Node::list(expressions).cast(),
                        1,
                        &mut info,
                    );
                    (Self { raw, ..self }, Node::all(translated.cast()))
                })
            },
        );
        members.collect()
    }

    /// The relation, and its members at every depth.
    pub fn with_descendants(self) -> Vec<Self> {
        let members = if self.entry().inh { self.members(&[]) } else { Vec::new() };
        members.into_iter().flat_map(|(member, _)| member.with_descendants()).chain([self]).collect()
    }

    /// Whether all leaves are tables or VALUES lists. Only their paths can be made into two plans, because
    /// planning a subquery modifies it.
    pub fn has_plain_leaves(self) -> bool {
        let plain = [pg_sys::RTEKind::RTE_RELATION, pg_sys::RTEKind::RTE_VALUES];
        self.leaves(&[]).iter().all(|(leaf, _)| plain.contains(&leaf.entry().rtekind))
    }

    /// The relation that the query names: this one, or the one that it is a member of.
    pub fn top_parent(self) -> Self {
        // SAFETY: the set is NULL, or has the number of one relation.
        unsafe {
            let parents = self.data().top_parent_relids;
            let parent =
                || *(*self.root).simple_rel_array.add(pg_sys::bms_singleton_member(parents) as usize);
            if parents.is_null() { self } else { Self { raw: parent(), ..self } }
        }
    }

    pub fn is_partitioned(self) -> bool {
        self.is_table() && self.entry().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    /// Translates an expression of the topmost parent to this member's columns.
    pub fn inherited(self, expression: Node) -> Node {
        // SAFETY: the array, if there is one, has an entry for each relation: NULL unless it is a member.
        unsafe {
            let infos = (*self.root).append_rel_array;
            let mut info = if infos.is_null() { ptr::null_mut() } else { *infos.add(self.number() as usize) };
            let Some(parent) =
                info.as_ref().map(|info| *(*self.root).simple_rel_array.add(info.parent_relid as usize))
            else {
                return expression;
            };
            let above = Self { raw: parent, ..self }.inherited(expression);
            Node::new(pg_sys::adjust_appendrel_attrs(self.root, above.raw(), 1, &mut info))
        }
    }

    /// Returns an Append of the leaves' `paths`, which PostgreSQL can prune. For a relation without members
    /// it returns the one path.
    pub fn appended(self, paths: &[Path], expressions: &[Node]) -> Path {
        if !self.entry().inh {
            return paths[0];
        }
        let members = list_of(paths.iter().map(|path| path.0));
        // SAFETY: each path gives the expressions, as they read in its leaf.
        unsafe {
            let append = compat::append_path(self.root, self.raw, members);
            (*append).path.pathtarget = self.target(expressions);
            Path(append.cast())
        }
    }
}
