//! Recognises the aggregate calls that a regrouping can compute.

use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use crate::eval::accumulator::{self, Kind};
use crate::pg::fmgr::array::{Array, element_type};
use crate::pg::fmgr::function::{defaults, function_name};
use crate::pg::nodes::node::{Aggregate, Kind as NodeKind, Node};
use crate::plan::key::Key;
use crate::plan::operators::type_of;
use crate::types::Type;

/// A variance or, with `root`, a standard deviation.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub sample: bool,
    pub root: bool,
}

/// A statistic of floats. Variable 0 is the first argument, which SQL calls Y, and variable 1 is X.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Statistic {
    Spread(Spread),
    Count,
    Mean(usize),
    /// The sum of a variable's squared distances from its mean or, for 2, of the products of both distances.
    Products(usize),
    Covariance {
        sample: bool,
    },
    Correlation,
    Determination,
    Slope,
    Intercept,
}

/// A function of a group's values in their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum OfSorted {
    Percentile {
        continuous: bool,
        is_list: bool,
    },
    Mode,
    /// `string_agg` and `array_agg`, with DISTINCT.
    String,
    Array,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Function {
    Plain(accumulator::Call),
    Intervals {
        average: bool,
    },
    /// The variance or the standard deviation of integers or numerics.
    Variance(Spread),
    Moments(Statistic),
    /// The function that combines two values.
    Bits(u32),
    Ordered(OfSorted),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Order {
    pub key: Key,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Call {
    pub function: Function,
    /// The type of the first argument. It is ignored for a count.
    pub input: Type,
    pub result_type: u32,
    pub is_distinct: bool,
    /// A call with DISTINCT or WITHIN GROUP has one.
    pub order: Option<Order>,
}

/// The expressions of a call.
#[derive(Clone, Copy)]
pub struct Arguments {
    /// The second is the constant TRUE unless the function has two variables. Both count as NULL where the filter fails.
    pub values: [Node; 2],
    pub filter: Option<Node>,
    /// A fraction, an array of fractions or a delimiter, which must be the same for all rows.
    pub parameter: Option<Node>,
}

impl Arguments {
    /// An expression that is `value` where the filter holds, and otherwise NULL.
    pub fn filtered(&self, value: Node) -> Node {
        self.filter.map_or(value, |filter| value.only_when(filter))
    }

    /// How many fractions a percentile has, if that can be told before it runs, and otherwise 1.
    pub fn fractions(&self) -> usize {
        match self
            .parameter
            .filter(|parameter| parameter.type_oid() == pg_sys::FLOAT8ARRAYOID)
            .map(Node::kind)
        {
            // SAFETY: the constant is an array.
            Some(NodeKind::Const(Some(array))) => unsafe { Array::new(array) }.len(),
            _ => 1,
        }
    }
}

fn spread(name: &str) -> Option<Spread> {
    let (sample, root) = match name {
        "variance" | "var_samp" => (true, false),
        "var_pop" => (false, false),
        "stddev" | "stddev_samp" => (true, true),
        "stddev_pop" => (false, true),
        _ => return None,
    };
    Some(Spread { sample, root })
}

fn of_two_variables(name: &str) -> Option<Statistic> {
    Some(match name {
        "regr_count" => Statistic::Count,
        "regr_avgy" => Statistic::Mean(0),
        "regr_avgx" => Statistic::Mean(1),
        "regr_syy" => Statistic::Products(0),
        "regr_sxx" => Statistic::Products(1),
        "regr_sxy" => Statistic::Products(2),
        "covar_pop" => Statistic::Covariance { sample: false },
        "covar_samp" => Statistic::Covariance { sample: true },
        "corr" => Statistic::Correlation,
        "regr_r2" => Statistic::Determination,
        "regr_slope" => Statistic::Slope,
        "regr_intercept" => Statistic::Intercept,
        _ => return None,
    })
}

fn bit_function(name: &str, input: Type) -> Option<u32> {
    let [and, or] = match input {
        Type::Int2 => [pg_sys::F_INT2AND, pg_sys::F_INT2OR],
        Type::Int4 => [pg_sys::F_INT4AND, pg_sys::F_INT4OR],
        Type::Int8 => [pg_sys::F_INT8AND, pg_sys::F_INT8OR],
        _ => [pg_sys::F_BITAND, pg_sys::F_BITOR],
    };
    [("bit_and", and), ("bit_or", or)]
        .into_iter()
        .find(|&(known, _)| known == name)
        .map(|(_, function)| function)
}

impl Function {
    fn of(aggregate: &Aggregate, input: Option<Type>, result_type: Oid) -> Option<Self> {
        if let Some(plain) =
            accumulator::Call::new(aggregate.function, input, result_type, aggregate.collation)
        {
            return Some(Self::Plain(plain));
        }
        let (name, input) = (function_name(aggregate.function), input?);
        let is_array = |node: &Node| element_type(node.type_oid()) != Oid::INVALID;
        let percentile =
            |continuous| OfSorted::Percentile { continuous, is_list: aggregate.direct.iter().any(is_array) };
        Some(match (name.as_str(), spread(&name)) {
            (_, Some(spread)) if input.is_float() => Self::Moments(Statistic::Spread(spread)),
            (_, Some(spread)) => Self::Variance(spread),
            ("sum" | "avg", _) if input == Type::Interval => Self::Intervals { average: name == "avg" },
            ("percentile_cont", _) => Self::Ordered(percentile(true)),
            ("percentile_disc", _) => Self::Ordered(percentile(false)),
            ("mode", _) => Self::Ordered(OfSorted::Mode),
            ("string_agg", _) if aggregate.distinct => Self::Ordered(OfSorted::String),
            ("array_agg", _) if aggregate.distinct && !is_array(&aggregate.arguments[0]) => {
                Self::Ordered(OfSorted::Array)
            }
            _ => match of_two_variables(&name) {
                Some(statistic) => Some(Self::Moments(statistic)).filter(|_| !aggregate.distinct)?,
                None => Self::Bits(bit_function(&name, input)?),
            },
        })
    }
}

impl Order {
    fn of(argument: Node, (operator, nulls_first): (Oid, bool)) -> Option<Self> {
        let (key, operators) =
            (Key::of(argument).filter(|key| key.key_type.has_order())?, defaults(argument.type_oid()));
        let descending =
            [operators.less, operators.greater].iter().position(|&known| known == operator)? == 1;
        Some(Self { key, descending, nulls_first })
    }
}

impl Call {
    pub fn of(aggregate: &Aggregate, result_type: Oid) -> Option<(Self, Arguments)> {
        let argument = |position: usize| aggregate.arguments.get(position).copied();
        let first = argument(0).unwrap_or_else(|| Node::boolean(true));
        let mut function = Function::of(aggregate, type_of(first), result_type)?;
        let is_ordered = matches!(function, Function::Ordered(_));
        (aggregate.plain || is_ordered).then_some(())?;
        let is_extreme =
            matches!(function, Function::Plain(plain) if matches!(plain.kind, Kind::Min | Kind::Max));
        let is_distinct = aggregate.distinct && !is_extreme;
        let order = if is_distinct || is_ordered { Some(Order::of(first, aggregate.order?)?) } else { None };
        if let Function::Plain(plain) = &mut function {
            plain.distinct = order.map(|order| order.key);
        }
        let (second, parameter) = if is_ordered {
            (None, argument(1).or(aggregate.direct.first().copied()))
        } else {
            (argument(1), None)
        };
        let input = type_of(first).unwrap_or(Type::Bool);
        let values = [first, second.unwrap_or_else(|| Node::boolean(true))];
        Some((
            Self { function, input, result_type: result_type.to_u32(), is_distinct, order },
            Arguments { values, filter: aggregate.filter, parameter },
        ))
    }

    /// How many variables a statistic of floats has.
    pub fn variables(&self) -> usize {
        match self.function {
            Function::Moments(statistic) if !matches!(statistic, Statistic::Spread(_)) => 2,
            _ => 1,
        }
    }
}
