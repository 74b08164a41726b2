//! The variance of floats, and the statistics of two variables. They come from the sums of the products of the distances from
//! the means, which are merged by the formula of Chan, Golub and LeVeque.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{CentredSums, MAX_FLOAT};

use super::call::{Spread, Statistic};
use super::state::{Aggregator, Partial};
use crate::error::Result;
use crate::eval::accumulator::float;
use crate::pg::Nullable;
use crate::types::Type;

/// The variables of each sum of products.
const PAIRS: [[usize; 2]; 3] = [[0, 0], [1, 1], [0, 1]];

/// From 19 on, PostgreSQL avoids a product of sums that overflows or underflows, and no correlation is rounded beyond 1.
const STAYS_IN_RANGE: bool = pgrx::pg_sys::PG_MAJORVERSION_NUM >= 19;

#[derive(Clone, Copy, Default)]
struct Moments {
    count: f64,
    sums: [f64; 2],
    /// Each mean is a centre plus an offset, which together have more digits than one double.
    centres: [f64; 2],
    offsets: [f64; 2],
    products: [f64; 3],
}

impl Moments {
    fn of_values(values: [f64; 2], count: f64) -> Self {
        let product = |pair: [usize; 2]| {
            if pair.iter().all(|&variable| values[variable].is_finite()) { 0.0 } else { f64::NAN }
        };
        let sums = values.map(|value| value * count);
        Self { count, sums, centres: values, offsets: [0.0; 2], products: PAIRS.map(product) }
    }

    fn of_device(&CentredSums { count, sums, centres, distances, products }: &CentredSums) -> Self {
        let offsets = distances.map(|distance| distance / count as f64);
        let product = |number: usize| {
            let [a, b] = PAIRS[number];
            let product = products[number] - distances[a] * offsets[b];
            if a == b { product.max(0.0) } else { product }
        };
        Self { count: count as f64, sums, centres, offsets, products: [0, 1, 2].map(product) }
    }

    fn merge(&mut self, other: Self) {
        if self.count == 0.0 {
            *self = other;
            return;
        }
        let share = other.count / (self.count + other.count);
        let gaps = [0, 1].map(|variable| {
            (other.centres[variable] - self.centres[variable])
                + (other.offsets[variable] - self.offsets[variable])
        });
        for (number, [a, b]) in PAIRS.into_iter().enumerate() {
            self.products[number] += other.products[number] + gaps[a] * gaps[b] * self.count * share;
        }
        for (variable, gap) in gaps.into_iter().enumerate() {
            self.offsets[variable] += gap * share;
            self.sums[variable] += other.sums[variable];
        }
        self.count += other.count;
    }

    fn correlation(&self) -> f64 {
        let [yy, xx, xy] = self.products;
        let divisor = if (xx * yy).is_normal() { (xx * yy).sqrt() } else { xx.sqrt() * yy.sqrt() };
        (xy / divisor).clamp(-1.0, 1.0)
    }

    fn statistic(&self, statistic: Statistic) -> Option<f64> {
        let Self { count, sums: [sum_y, sum_x], products: [yy, xx, xy], .. } = *self;
        let mean = |sum: f64, sample: bool| {
            Some(count - f64::from(sample)).filter(|&by| by > 0.0).map(|by| sum / by)
        };
        (count > 0.0).then_some(())?;
        match statistic {
            Statistic::Count => Some(count),
            Statistic::Spread(Spread { sample, root }) => {
                mean(yy, sample).map(|variance| if root { variance.sqrt() } else { variance })
            }
            Statistic::Mean(variable) => mean(0.0 + self.sums[variable], false),
            Statistic::Products(number) => Some(self.products[number]),
            Statistic::Covariance { sample } => mean(xy, sample),
            _ if xx == 0.0 => None,
            Statistic::Correlation if STAYS_IN_RANGE => (yy != 0.0).then(|| self.correlation()),
            Statistic::Determination if STAYS_IN_RANGE && yy != 0.0 => Some(self.correlation().powi(2)),
            Statistic::Intercept if STAYS_IN_RANGE && !(sum_x * xy / xx).is_normal() => {
                Some((sum_y - sum_x * (xy / xx)) / count)
            }
            Statistic::Correlation => (yy != 0.0).then(|| xy / (xx * yy).sqrt()),
            Statistic::Determination => Some(if yy == 0.0 { 1.0 } else { xy * xy / (xx * yy) }),
            Statistic::Slope => Some(xy / xx),
            Statistic::Intercept => Some((sum_y - sum_x * xy / xx) / count),
        }
    }
}

pub struct Statistics {
    input: Type,
    statistic: Statistic,
    states: Vec<Moments>,
}

impl Statistics {
    pub fn new(input: Type, statistic: Statistic) -> Self {
        Self { input, statistic, states: Vec::new() }
    }
}

impl Aggregator for Statistics {
    fn resize(&mut self, groups: usize) {
        self.states.resize(groups, Moments::default());
    }

    unsafe fn add(&mut self, group: usize, arguments: [Nullable; 2], rows: u64) -> Result<()> {
        let [Some(y), Some(x)] = arguments else { return Ok(()) };
        let y = if self.input == Type::Float4 { f32::from_bits(y.value() as u32).into() } else { float(y) };
        let values = [y, if let Statistic::Spread(_) = self.statistic { y } else { float(x) }];
        // Whether PostgreSQL overflows on such values depends on their order.
        if values.iter().any(|value| value.is_finite() && value.abs() > MAX_FLOAT) {
            return Err(TooLarge("a floating-point sum may overflow").into());
        }
        self.states[group].merge(Moments::of_values(values, rows as f64));
        Ok(())
    }

    unsafe fn merge(&mut self, group: usize, partial: Partial) -> Result<()> {
        let Partial::Centred(sums) = partial else { unreachable!("the device gives centred sums") };
        if sums.count > 0 {
            self.states[group].merge(Moments::of_device(sums));
        }
        Ok(())
    }

    unsafe fn finish(&mut self, group: usize, _parameter: Nullable) -> Result<Nullable> {
        let moments = &self.states[group];
        Ok(match self.statistic {
            Statistic::Count => Some((moments.count as i64).into()),
            statistic => moments.statistic(statistic).map(|value| value.to_bits().into()),
        })
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.states[..])
    }
}
