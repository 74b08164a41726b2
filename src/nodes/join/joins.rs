//! Joins two sets of rows: finds the keys among the conditions, and moves the others as far down as they may go.

use opencl_ext_core::protocol::workspace::MAX_JOIN_KEYS;

use super::algebra::{Comparing, Join, Planned, Rows, Source, column_id, columns_in, equality};
use super::builder::Builder;
use crate::nodes::declined::Reason;
use crate::pg::nodes::node::Node;
use crate::plan::joins::{JoinKind, LEFT, RIGHT};

/// An equality between an expression of some rows and one of the query around them: those two, and its collation.
pub fn correlation(condition: Node, rows: &Rows) -> Option<(Node, Node, pgrx::pg_sys::Oid)> {
    let ([a, b], collation) = equality(condition)?;
    let is_outer = |side| columns_in([side]).iter().all(|id| !rows.columns.contains(id));
    [(a, b), (b, a)]
        .into_iter()
        .find(|&(inner, outer)| rows.supply(inner) && is_outer(outer))
        .map(|(inner, outer)| (inner, outer, collation))
}

impl Builder {
    /// The joined rows, and any mark. The estimates are of those rows, and of the pairs that have equal keys.
    pub fn join(
        &mut self,
        kind: JoinKind,
        mut sides: [Rows; 2],
        conditions: Vec<Node>,
        (estimate, pairs): (f64, f64),
    ) -> Planned<(Rows, Option<Node>)> {
        const CORRELATED: Reason = Reason::Join(
            "a subquery reads the query around it from below an outer join or from another subquery",
        );
        let (mut keys, mut residual, mut correlations) = (Vec::new(), Vec::new(), Vec::new());
        let mut add_key = |this: &mut Self, sides: &mut [Rows; 2], pair: [Node; 2], collation| {
            let comparing = Comparing::of(pair, collation).filter(|_| keys.len() < MAX_JOIN_KEYS);
            let Some(comparing) = comparing else { return Ok(false) };
            let [left, right] = [LEFT, RIGHT].map(|side| sides[side].computed(pair[side], &mut this.columns));
            Ok(left?.zip(right?).map(|(left, right)| keys.push(([left, right], comparing))).is_some())
        };
        for condition in conditions {
            let read = columns_in([condition]);
            if !read.iter().all(|id| sides.iter().any(|side| side.columns.contains(id))) {
                correlations.push(Some(condition).filter(|_| kind == JoinKind::Inner).ok_or(CORRELATED)?);
            } else if let Some(side) =
                [RIGHT, LEFT].into_iter().find(|&side| !kind.preserves(side) && sides[side].supply(condition))
            {
                sides[side].filter(condition, self.tree.secured, 1.0);
            } else {
                let oriented = equality(condition).and_then(|([a, b], collation)| {
                    let is_oriented =
                        |pair: &[Node; 2]| sides[LEFT].supply(pair[LEFT]) && sides[RIGHT].supply(pair[RIGHT]);
                    Some(([[a, b], [b, a]].into_iter().find(is_oriented)?, collation))
                });
                if !oriented
                    .map_or(Ok(false), |(pair, collation)| add_key(self, &mut sides, pair, collation))?
                {
                    residual.push(condition);
                }
            }
        }
        // Where two columns equal one of the query around them, the planner has no condition between the two.
        let [of_left, of_right] = sides.each_ref().map(|side| {
            side.correlations.iter().filter_map(|&condition| correlation(condition, side)).collect::<Vec<_>>()
        });
        for (left, outer, collation) in of_left.into_iter().filter(|_| kind == JoinKind::Inner) {
            if let Some(&(right, ..)) = of_right
                .iter()
                .find(|&&(_, other, key_collation)| other == outer && key_collation == collation)
            {
                add_key(self, &mut sides, [left, right], collation)?;
            }
        }
        for (side, rows) in sides.iter_mut().enumerate() {
            let may_rise = kind == JoinKind::Inner || (side == LEFT && kind != JoinKind::Full);
            (may_rise || rows.correlations.is_empty()).then_some(()).ok_or(CORRELATED)?;
            correlations.append(&mut rows.correlations);
            for &id in rows.columns.iter().filter(|_| kind.preserves(1 - side)) {
                self.columns.set_attributes(self.columns[id].variable, None);
            }
        }

        let mark = kind.marks().then(|| self.columns.add_bigint("match", 2.0)).transpose()?;
        let right = mark.map_or(sides[RIGHT].columns.clone(), |mark| column_id(mark).into_iter().collect());
        let (columns, offered) = (
            [&sides[LEFT].columns[..], &right].concat(),
            if kind.marks() { sides[LEFT].estimate } else { estimate },
        );
        let pairs = if keys.is_empty() { sides[LEFT].estimate * sides[RIGHT].estimate } else { pairs };
        let join = Join { kind, sides, keys, residual, mark: mark.and_then(column_id), pairs };
        let mut rows = Rows { correlations, ..Rows::of(Source::Join(Box::new(join)), columns, offered) };
        if let Some(mark) = mark.filter(|_| kind != JoinKind::Mark) {
            let condition =
                if kind == JoinKind::Semi { mark.is_null_test().negated() } else { mark.is_null_test() };
            rows.filter(condition, false, (estimate / offered.max(1.0)).min(1.0));
        }
        Ok((rows, mark))
    }
}
