//! A path into a jsonb value can be written with operators, functions or subscripts. This rewrites a query's paths into
//! the forms that the columns of an index have, so that the translator recognises them.

use pgrx::pg_sys;

use super::path::Path;
use crate::pg::nodes::node::Node;
use crate::plan::operators::type_of;

#[derive(Default)]
pub struct IndexedPaths {
    /// The jsonb values that the index has, or has parts of.
    roots: Vec<Node>,
    /// Each column with a path in it, first in the canonical form and then as it is.
    columns: Vec<(Node, Node)>,
    /// The columns that are nothing but a path.
    paths: Vec<(Path, Node)>,
}

impl IndexedPaths {
    pub fn new(columns: &[Node]) -> Self {
        let is_jsonb = |column: &Node| type_of(*column).is_some_and(|known| known.oid() == pg_sys::JSONBOID);
        let mut roots: Vec<_> =
            columns.iter().copied().filter(is_jsonb).map(|column| Path::of_value(column).root).collect();
        for column in columns {
            column.contains(&mut |part| {
                roots.extend(Path::of(part).map(|path| path.root).filter(|root| !roots.contains(root)));
                false
            });
        }
        let paths = columns.iter().filter_map(|&column| Some((Path::of(column)?, column))).collect();
        let mut indexed_paths = Self { roots, columns: Vec::new(), paths };
        indexed_paths.columns =
            columns.iter().filter_map(|&column| Some((indexed_paths.standard(column)?, column))).collect();
        indexed_paths
    }

    /// An expression with the same value, in which whatever means the same as a column is that column.
    pub fn normalized(&self, node: Node) -> Node {
        let column =
            |part| self.columns.iter().find(|&&(standard, _)| standard == part).map(|&(_, column)| column);
        self.standard(node).map_or(node, |standard| standard.rewritten(&mut { column }))
    }

    /// Gives each path into one of the roots its canonical form. `None` if the expression has no such path.
    fn standard(&self, node: Node) -> Option<Node> {
        let path = |part| Path::of(part).filter(|path| self.roots.contains(&path.root));
        (!self.roots.is_empty() && node.contains(&mut |part| path(part).is_some()))
            .then(|| node.rewritten(&mut |part| Some(path(part)?.node())))
    }

    /// The column that holds the text of a path.
    pub(super) fn text_of(&self, path: &Path) -> Option<Node> {
        let is_text = |(indexed, _): &&(Path, Node)| {
            indexed.as_text && indexed.root == path.root && indexed.steps == path.steps
        };
        self.paths.iter().find(is_text).map(|&(_, column)| column)
    }

    /// The columns that hold the end of a path, or a value on the way to it after more than `skipped` steps.
    pub(super) fn along(&self, path: &Path, skipped: usize) -> Vec<Node> {
        let is_along = |(indexed, _): &&(Path, Node)| {
            indexed.root == path.root
                && indexed.steps.len() > skipped
                && if indexed.as_text {
                    path.steps == indexed.steps
                } else {
                    path.steps.starts_with(&indexed.steps)
                }
        };
        self.paths.iter().filter(is_along).map(|&(_, column)| column).collect()
    }
}
