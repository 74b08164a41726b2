//! Sums the distances of floats from their group's mean, and the products of those. Unlike sums of squares, they lose no
//! digits where the mean is large.

use super::follow_up::{FollowUp, Run, inputs_of};
use super::layout::{Accumulated, Group};
use super::part::Part;
use super::pass::Pass;
use crate::bind::term::Term;
use crate::group_table::Cell;
use crate::program::Op;
use crate::{Error, Result};

/// One or two variables in one group.
#[derive(Debug, Clone, Copy, Default)]
pub struct CentredSums {
    pub count: u64,
    pub sums: [f64; 2],
    /// A number near each mean, and the sum of the distances from it.
    pub centres: [f64; 2],
    pub distances: [f64; 2],
    /// The sums of each distance's square, and then of the two distances' product.
    pub products: [f64; 3],
}

impl CentredSums {
    fn of_group(group: Group, variables: usize) -> Result<Self> {
        let mut this = Self::default();
        for variable in 0..variables {
            if let (count, Some(Accumulated::Float(sum))) = group.aggregate(variable)? {
                (this.count, this.sums[variable], this.centres[variable]) = (count, sum, sum / count as f64);
            }
        }
        Ok(this)
    }
}

impl Pass {
    /// The sums for each of this pass's groups. Its aggregates are the sums of the variables, which are NULL in the same rows.
    pub fn centred_sums<E: From<Error>>(
        &self,
        parts: &[&Part],
        groups: &[Group],
        run: Run<E>,
    ) -> std::result::Result<Vec<CentredSums>, E> {
        let variables = self.layout.aggregates.len();
        let all = groups.iter().map(|&group| CentredSums::of_group(group, variables));
        let mut all = all.collect::<Result<Vec<_>>>()?;
        let listed: Vec<_> = (0..all.len()).filter(|&group| all[group].count > 0).collect();
        if listed.is_empty() {
            return Ok(all);
        }
        let digits = self.digits(listed.iter().map(|&group| groups[group]));
        let mut follow_up = FollowUp::new(self, (&digits, listed.len()), &inputs_of(parts, 0).1)?;
        let mut distances = Vec::new();
        for variable in 0..variables {
            let negated = follow_up.value(|entry| (-all[listed[entry]].centres[variable]).to_bits())?;
            let values = inputs_of(parts, variable).0.into_iter().zip(negated);
            distances.push(
                follow_up.hold(values.map(|(value, negated)| value.term.binary(Op::FloatAdd, negated)))?,
            );
        }
        let (mut cells, last) = (follow_up.cells(), variables - 1);
        let product = |(a, b): (usize, usize)| {
            let factors = distances[a].iter().zip(&distances[b]);
            factors.map(|(a, b): (&Term, &Term)| a.clone().binary(Op::FloatMultiply, b.clone())).collect()
        };
        let of_products =
            [(0, 0), (last, last), (0, last)].map(|pair| cells.cell(Cell::FloatSum, product(pair), None));
        let of_distances =
            [0, last].map(|variable| cells.cell(Cell::FloatSum, distances[variable].clone(), None));
        let (entries, key) = (follow_up.entries.clone(), follow_up.number.clone());
        let pass = follow_up.finish(key, listed.len() as u64, cells)?;
        for group in pass.layout.groups(&run(&pass)?) {
            let (sums, cell) =
                (&mut all[listed[entries[group.field(0) as usize]]], |at| f64::from_bits(group.record[at]));
            (sums.distances, sums.products) = (of_distances.map(cell), of_products.map(cell));
            if !sums.products.iter().all(|sum| sum.is_finite()) {
                return Err(Error::TooLarge("a floating-point product underflows").into());
            }
        }
        Ok(all)
    }
}
